job: settle
params:
  day: { type: date }
steps:
  - name: prepare
    sql:
      run: |
        CREATE TABLE IF NOT EXISTS settlements (
            id       bigint PRIMARY KEY,
            customer text NOT NULL,
            amount   numeric(12, 2) NOT NULL,
            fee      numeric(12, 2) NOT NULL,
            currency text NOT NULL,
            paid_at  timestamptz NOT NULL
        );
        DELETE FROM settlements WHERE paid_at::date = :day

  - name: load
    read:
      csv: { path: "payments-{day}.csv", columns: { amount: "numeric(12,2)" } }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements }
