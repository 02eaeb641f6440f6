job: mongo
params:
  input: { type: text }
steps:
  - name: load
    read:
      csv:
        path: "{input}.csv"
        columns: { id: bigint, store_id: integer, amount: "numeric(12,2)", paid_at: timestamptz }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      mongodb: { collection: settlements }
