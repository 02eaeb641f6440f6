job: parquet
params:
  input: { type: text }
steps:
  - name: load
    read:
      parquet: { path: "{input}.parquet" }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements }
