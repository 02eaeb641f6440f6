job: typed
params:
  input: { type: text }
steps:
  - name: load
    read:
      csv: { path: "{input}.csv" }
    process:
      - custom: settle
    write:
      postgres: { table: settlements }
