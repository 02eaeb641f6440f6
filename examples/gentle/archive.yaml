# Copies old orders from a live Postgres to MongoDB, and marks each once it is there.
#   export SHOP_URL=postgres://localhost/shop MONGO_URL=mongodb://localhost
#   psql "$SHOP_URL" -f shop.sql
#   batchline run archive.yaml -p before=2026-01-01
#   batchline limit shop --rows 2000/s     # from another terminal, while it runs
job: archive
params:
  before: { type: date }
steps:
  - name: copy
    read:
      postgres: { use: shop, table: orders, where: "placed_on < :before AND NOT archived" }
    process:
      - lookup: { use: shop, table: customers, match: { customer_id: id }, take: [email] }
      - set: { archived: "true" }
    write:
      - mongodb: { use: archive, collection: orders }
      - postgres: { use: shop, table: orders, update: [id], columns: [id, archived] }
    totals: { amount: sum(amount) }
