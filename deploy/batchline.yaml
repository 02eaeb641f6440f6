# The resources that jobs on a cluster may reach. Give this file to every worker with --config.
resources:
  shop:
    postgres: { url: "${SHOP_URL}" }
    limit: { rows: 20000/s, concurrency: 8 }
  inbox:
    files: { root: "${DATA}/inbox" }
