# Fetches transactions from two servers, adds each one's store, and saves each once.
# A step begins when the one before it has completed, so the table is untouched until every call has succeeded.
#   python3 mock_api.py --errors 0.05 --down b:5 &
#   export API_URL=http://127.0.0.1:8750
#   batchline run staged.yaml        # finishes a, and fails at page 5 of b
# Start the mock again without --down, and the same command goes on from there.
job: transactions-staged
steps:
  - name: prepare
    sql:
      run: |
        CREATE TABLE IF NOT EXISTS transactions (
            id       bigint PRIMARY KEY,
            amount   numeric(12, 2) NOT NULL,
            store_id integer NOT NULL,
            store    text NOT NULL,
            city     text NOT NULL
        )

  - name: fetch
    read:
      http:
        use: [a, b]
        path: /transactions
        items: /items
        paginate: { page: page, from: 1, pages: /pages }
        columns:
          id: bigint
          amount: "numeric(12,2)"
          store_id: { type: integer, at: /store/id }
    write: { stage: fetched }

  - name: enrich
    read: { stage: fetched }
    process:
      - http:
          use: stores
          path: "/stores/{store_id}"
          set: { store: /name, city: /address/city }
          concurrency: 10
          cache: true
    write: { stage: enriched }

  - name: save
    read: { stage: enriched }
    write:
      postgres: { table: transactions, ignore_duplicates: [id] }
