job: fixed
params:
  input: { type: text }
steps:
  - name: load
    read:
      fixed:
        path: "{input}.txt"
        unit: bytes
        fields:
          - { name: id, width: 10, type: bigint }
          - { name: store_id, width: 4, type: integer }
          - { name: customer, width: 16 }
          - { name: amount, width: 10, type: "numeric(12,2)" }
          - { name: currency, width: 3 }
          - { name: status, width: 4 }
          - { name: paid_at, width: 20, type: timestamptz }
          - { name: memo, width: 30 }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements }
