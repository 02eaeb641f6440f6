# Settles a day against the bank's file. The job moves that file, so work in a copy of this folder:
#
#   batchline db -f shop.sql
#   batchline run settlement.yaml -p day=2026-01-02
#
# If `check` fails, nothing is loaded. Once the bank has sent the file again: `batchline restart ID --from arrival`.
job: settlement
params:
  day: { type: date }
steps:
  - name: arrival
    files:
      wait_for: { path: "inbox/bank-{day:%Y%m%d}.txt", stable_for: 1s, up_to: 2h }

  # The rows wait in a stage, so those that are loaded are those that were checked.
  - name: check
    read:
      fixed:
        path: "inbox/bank-{day:%Y%m%d}.txt"
        header:
          - { width: 1, value: H }
          - { name: day, width: 8, type: date, format: "%Y%m%d" }
          - { name: bank, width: 16 }
        fields:
          - { width: 1, value: D }
          - { name: reference, width: 12 }
          - { name: amount, width: 12, implied_decimals: 2 }
        trailer:
          - { width: 1, value: T }
          - { name: count, width: 9, type: integer }
          - { name: total, width: 15, implied_decimals: 2 }
    write:
      stage: lines
    totals: { total: sum(amount) }
    expect:
      - :check.header.day = :day
      - :check.read = :check.trailer.count
      - coalesce(:check.total, 0) = :check.trailer.total

  - name: load
    read:
      stage: lines
    process:
      - set: { day: ":day" }
    write:
      postgres: { table: bank_lines }

  - name: reconcile
    sql:
      run: |
        INSERT INTO differences
        SELECT day, reference, ours.amount, theirs.amount
        FROM payments ours FULL JOIN bank_lines theirs USING (day, reference)
        WHERE day = :day AND ours.amount IS DISTINCT FROM theirs.amount

  - name: export
    read:
      postgres: { table: differences, where: "day = :day" }
    write:
      csv: { path: "outbox/differences-{day}.csv" }

  - name: archive
    files:
      move: { from: "inbox/bank-{day:%Y%m%d}.txt", to: "archive/{day:%Y/%m}/" }
