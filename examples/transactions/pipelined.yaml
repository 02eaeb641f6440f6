# The work of staged.yaml in one step: a page is enriched and saved while later ones are being fetched.
#   python3 mock_api.py &
#   API_URL=http://127.0.0.1:8750 batchline run pipelined.yaml
job: transactions-pipelined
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

  - name: load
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
    process:
      - http:
          use: stores
          path: "/stores/{store_id}"
          set: { store: /name, city: /address/city }
          concurrency: 10
          cache: true
    write:
      postgres: { table: transactions, ignore_duplicates: [id] }
