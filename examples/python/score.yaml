# batchline run examples/python/score.yaml -p threshold=0.5
job: score
params:
  threshold: { type: numeric, default: 0.5 }
steps:
  - name: create
    sql:
      run: >
        CREATE TABLE IF NOT EXISTS scored_orders
        (id bigint PRIMARY KEY, customer text, amount numeric, country text, risk numeric, review boolean)

  - name: score
    read:
      csv: { path: orders.csv, columns: { id: bigint, amount: "numeric(12,2)" } }
    process:
      - command:
          use: scorer
          send: [customer, amount]
          values: [threshold]
          set: { risk: numeric, review: boolean }
    write:
      postgres: { table: scored_orders, upsert: [id] }
    skip: { limit: 10 }

  - name: report
    command: { use: reporter, set: { summary: text } }
