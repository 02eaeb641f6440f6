job: export
steps:
  - name: export
    read:
      postgres: { table: payments }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - select: [id, store_id, customer, amount, fee, currency, paid_at, memo]
    write:
      csv: { path: settlements.csv }
