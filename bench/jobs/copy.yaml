job: copy
steps:
  - name: copy
    read:
      postgres: { table: payments }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements }
