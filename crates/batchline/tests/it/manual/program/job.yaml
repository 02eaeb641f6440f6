job: fees
steps:
  - name: prepare
    sql: { run: "CREATE TABLE fees (cents bigint, fee bigint)" }
  - name: load
    read: { csv: { path: payments.csv } }
    process: [{ custom: settle }]
    write: { postgres: { table: fees, columns: [cents, fee] } }
