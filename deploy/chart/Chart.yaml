apiVersion: v2
name: batchline
description: Batchline's coordinators and worker pools, on your own Postgres and RabbitMQ
type: application
version: 0.1.0
appVersion: 0.1.0
# For the `sleep` action of preStop.
kubeVersion: ">=1.30.0-0"
