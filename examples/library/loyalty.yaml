# From this folder:
#   cargo run -- run loyalty.yaml -p log=till.log
#   cargo run -- db -c 'TABLE balances'
job: loyalty
params:
  log: { type: text }
steps:
  - name: prepare
    sql:
      run:
        - CREATE TABLE IF NOT EXISTS balances (member text PRIMARY KEY CHECK (member ~ '^[a-z0-9]+$'), points bigint NOT NULL)
        - CREATE TABLE IF NOT EXISTS vouchers (member text NOT NULL REFERENCES balances)

  - name: earn
    read:
      custom: till_log
    process:
      - custom: points
    write:
      custom: credit
    skip: { limit: 10 }
    totals: { points: sum(points) }

  - name: reward
    custom: { name: vouchers, with: { cost: 100, at_once: 2 } }
    expect: :reward.issued = :reward.written
