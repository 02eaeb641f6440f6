# One number for each database, which holds for every worker and every job together.
resources:
  shop:
    postgres: { url: "${SHOP_URL}" }
    limit: { rows: 20000/s, concurrency: 4 }
    slow_down_when:
      - replica_lag: 5s
      - sql: SELECT count(*) > 40 FROM pg_stat_activity WHERE state = 'active' AND datname = current_database()
  archive:
    mongodb: { url: "${MONGO_URL}", database: archive }
    limit: { rows: 10000/s, concurrency: 4 }
