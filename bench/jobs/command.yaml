job: command
params:
  input: { type: text }
steps:
  - name: score
    read:
      csv: { path: "{input}.csv", columns: { amount: "numeric(12,2)" } }
    process:
      - command: { set: { large: boolean } }
    write:
      discard: {}
    totals: { large: "sum(CASE WHEN large THEN 1 ELSE 0 END)" }
