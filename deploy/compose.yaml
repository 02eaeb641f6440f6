# The whole stack on one machine. docs/kubernetes.md makes the .env file that holds its secrets.
name: batchline

x-batchline: &batchline
  image: batchline:0.1.0
  # The name must never be looked up in a registry, where it may be a stranger's.
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-postgres: &postgres
  image: postgres:18
  restart: unless-stopped
  shm_size: 256mb
  healthcheck:
    # Over TCP, which the temporary server of the first start does not serve.
    test: [CMD, pg_isready, --host=127.0.0.1]
    interval: 2s
    start_period: 60s

x-amqp-url: &amqp-url amqp://batchline:${RABBITMQ_PASSWORD:?put it in deploy/.env}@rabbitmq:5672/batchline
x-config: &config ./batchline.yaml:/etc/batchline/batchline.yaml:ro
x-inbox: &inbox ${INBOX:-../examples/demo}:/data/inbox:ro

services:
  repository:
    <<: *postgres
    environment:
      POSTGRES_USER: batchline
      POSTGRES_PASSWORD: ${REPOSITORY_PASSWORD:?put it in deploy/.env}
    volumes: ["repository:/var/lib/postgresql"]

  # The database that jobs read and write. It is apart, so that no job's SQL can reach the repository.
  shop:
    <<: *postgres
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${SHOP_PASSWORD:?put it in deploy/.env}
    ports: ["127.0.0.1:7702:5432"]
    volumes: ["shop:/var/lib/postgresql"]

  rabbitmq:
    image: rabbitmq:4
    restart: unless-stopped
    # RabbitMQ keeps its data under the host's name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: batchline
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?put it in deploy/.env}
      RABBITMQ_DEFAULT_VHOST: batchline
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 90s

  coordinator:
    <<: *batchline
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    command: [coordinator, --listen=0.0.0.0:7700, --http=0.0.0.0:7701, --config=/etc/batchline/batchline.yaml]
    environment:
      BATCHLINE_DATABASE_URL: postgres://batchline:${REPOSITORY_PASSWORD:?put it in deploy/.env}@repository:5432/batchline
      BATCHLINE_AMQP_URL: *amqp-url
      BATCHLINE_WORKER_TOKEN: ${WORKER_TOKEN:?put it in deploy/.env}
      BATCHLINE_SUBMITTER_TOKEN: ${SUBMITTER_TOKEN:?put it in deploy/.env}
      BATCHLINE_VIEWER_TOKEN: ${VIEWER_TOKEN:?put it in deploy/.env}
    ports: ["127.0.0.1:7700:7700", "127.0.0.1:7701:7701"]
    volumes: [*config]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7700"]
      interval: 5s
      start_period: 60s
    depends_on:
      repository: { condition: service_healthy }
      rabbitmq: { condition: service_healthy }

  worker:
    <<: *batchline
    restart: unless-stopped
    command: [worker, --coordinator=http://coordinator:7700, --config=/etc/batchline/batchline.yaml, --grace=25s]
    stop_grace_period: 30s
    deploy: { replicas: 2 }
    environment:
      BATCHLINE_AMQP_URL: *amqp-url
      BATCHLINE_TOKEN: ${WORKER_TOKEN:?put it in deploy/.env}
      SHOP_URL: postgres://shop:${SHOP_PASSWORD:?put it in deploy/.env}@shop:5432/shop
      DATA: /data
    volumes: [*config, *inbox]
    depends_on:
      coordinator: { condition: service_healthy }
      shop: { condition: service_healthy }

  # docker compose run --rm client list
  client:
    <<: *batchline
    profiles: [client]
    working_dir: /data/inbox
    environment:
      BATCHLINE_COORDINATOR: http://coordinator:7700
      BATCHLINE_TOKEN: ${SUBMITTER_TOKEN:?put it in deploy/.env}
    volumes: [*inbox]

volumes:
  repository:
  shop:
  rabbitmq:
