# Required: the image that you built from deploy/Dockerfile and pushed, with its tag or digest.
image: ""
imagePullSecrets: []

# An existing Secret with the keys database-url, amqp-url, worker-token, submitter-token and viewer-token.
secret: batchline

# The text of batchline.yaml, as by --set-file resourcesFile=batchline.yaml. A change rolls the pods.
# Write each credential as ${NAME}, and give NAME to the workers by `env` or `envFrom`.
resourcesFile: |
  resources: {}

tls:
  # A Secret with tls.crt and tls.key, for NAME-coordinator.NAMESPACE.svc. It turns on TLS for gRPC and HTTP.
  secret: ""
  # Secrets whose ca.crt signed each server's certificate, where the image's public roots did not.
  ca:
    coordinator: ""
    amqp: ""
    # End database-url with ?sslmode=verify-full&sslrootcert=/run/batchline/postgres-ca/ca.crt
    postgres: ""

logFormat: json
otlpEndpoint: ""
# "[::]" in an IPv6 cluster.
bindAddress: 0.0.0.0

podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 30s
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

# `coordinator`, `worker` and each pool also take env, envFrom, volumes, volumeMounts, nodeSelector, tolerations,
# affinity, podAnnotations, podLabels, priorityClassName and serviceAccountName, all as Kubernetes writes them.
coordinator:
  replicas: 2
  # How long to keep history, as 90d. Empty keeps all of it.
  retain: ""
  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 1Gi }

# What every pool has unless it says otherwise. Maps are merged, and lists are replaced.
worker:
  slots: 4
  # The worker's --grace. Kubernetes waits five seconds longer before it kills.
  graceSeconds: 25
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 2Gi }
  scaling:
    # `backlog` needs KEDA, and allows a min of 0.
    by: cpu
    min: 1
    max: 8
    # Of the CPU request.
    cpuPercent: 70

# Each takes the keys of `worker`, and an `image` of its own. `default: null` removes the default pool.
pools:
  default: {}
