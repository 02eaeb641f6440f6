# Loads trades, then debits each account. Three rows are bad: `batchline rejects 1` shows them.
job: trades
steps:
  - name: prepare
    sql:
      run: |
        CREATE TABLE IF NOT EXISTS accounts (name text PRIMARY KEY, balance numeric(14, 2) NOT NULL);
        CREATE TABLE IF NOT EXISTS trades (
            id       bigint PRIMARY KEY,
            account  text NOT NULL REFERENCES accounts,
            symbol   text NOT NULL,
            quantity integer NOT NULL,
            price    numeric(12, 4) NOT NULL,
            cost     numeric(14, 2) NOT NULL,
            debited  boolean NOT NULL DEFAULT false
        );
        INSERT INTO accounts VALUES ('ines', 10000), ('kofi', 10000), ('mei', 10000) ON CONFLICT DO NOTHING

  - name: load
    read:
      csv: { path: trades.csv, columns: { quantity: integer, price: "numeric(12,4)" } }
    process:
      - require: quantity > 0
      - set: { cost: "round(quantity * price, 2)" }
    write:
      postgres: { table: trades }
    skip: { limit: 3 }
    totals: { cost: sum(cost) }
    expect: :load.written > :load.skipped

  - name: debit
    read:
      postgres: { table: trades, where: NOT debited }
    write:
      postgres:
        sql: |
          UPDATE accounts SET balance = balance - :cost WHERE name = :account;
          UPDATE trades SET debited = true WHERE id = :id
    totals: { total: sum(cost) }
    expect: :debit.total = :load.cost
