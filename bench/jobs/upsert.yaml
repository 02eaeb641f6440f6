job: upsert
params:
  input: { type: text }
steps:
  - name: load
    read:
      csv: { path: "{input}.csv", columns: { amount: "numeric(12,2)" } }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements, upsert: [id] }
