job: typed
params:
  input: { type: text }
steps:
  - name: load
    pool: typed_load
    read:
      csv: { path: "{input}.csv" }
    process:
      - custom: settle
    write:
      postgres: { table: settlements }
