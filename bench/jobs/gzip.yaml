job: gzip
params:
  input: { type: text }
steps:
  - name: load
    read:
      csv: { path: "{input}.csv.gz", columns: { amount: "numeric(12,2)" } }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements }
