{{/*
A Deployment and its disruption budget. Besides what batchline.metadata takes:
  own           the values of the coordinator or the pool
  replicas      left out where an autoscaler owns the number
  args, ports   the container's; ports by name
  secrets       variable -> key of the Secret
  certificates  folder under /run/batchline -> the name of a Secret, or "" for none
  scheme        of the probes
  drainSeconds  how long it goes on serving after it is taken out of the Service
  stopSeconds   how long it needs after SIGTERM
*/}}
{{- define "batchline.workload" -}}
{{- $values := .root.Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "batchline.metadata" . | nindent 2 }}
spec:
  {{- with .replicas }}
  replicas: {{ int . }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels:
      {{- include "batchline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "batchline.selector" . | fromYaml) (.own.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/resources: {{ sha256sum $values.resourcesFile | quote }}
        {{- with .own.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A Service named batchline-* would otherwise add BATCHLINE_* variables, which are read as flags.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .drainSeconds .stopSeconds 5 }}
      securityContext: {{ toJson $values.podSecurityContext }}
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
      {{- range $key, $value := pick .own "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "batchline.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - {{ include "batchline.container" . | indent 10 | trim }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: resources
          configMap: { name: {{ include "batchline.name" .root }}-resources }
        {{- range $name, $secret := .certificates }}
        {{- if $secret }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret }}
            # By key, so that a Secret that serves as a CA does not hand out its private key too.
            items:
              {{- range ternary (list "tls.crt" "tls.key") (list "ca.crt") (eq $name "tls") }}
              - { key: {{ . }}, path: {{ . }} }
              {{- end }}
        {{- end }}
        {{- end }}
        {{- range .own.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "batchline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "batchline.selector" . | nindent 6 }}
{{- end }}

{{- define "batchline.container" -}}
{{- $values := .root.Values -}}
name: {{ .component }}
image: {{ .own.image | default $values.image | required "set `image` to the one that you built from deploy/Dockerfile" | quote }}
args:
  - {{ .component }}
  {{- range .args }}
  - {{ quote . }}
  {{- end }}
  - "--http={{ $values.bindAddress }}:{{ .ports.http }}"
  - --config=/etc/batchline/batchline.yaml
  - --log-format={{ $values.logFormat }}
  {{- if $values.tls.ca.amqp }}
  - --amqp-ca=/run/batchline/amqp-ca/ca.crt
  {{- end }}
  {{- with $values.otlpEndpoint }}
  - {{ printf "--otlp-endpoint=%s" . | quote }}
  {{- end }}
env:
  {{- range $name, $key := .secrets }}
  - name: {{ $name }}
    valueFrom:
      secretKeyRef: { name: {{ quote $values.secret }}, key: {{ $key }} }
  {{- end }}
  {{- range .own.env }}
  - {{ toJson . }}
  {{- end }}
{{- with .own.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
ports:
  {{- range $name, $port := .ports }}
  - { name: {{ $name }}, containerPort: {{ $port }} }
  {{- end }}
# Ten minutes, since a coordinator migrates the repository before it listens.
startupProbe:
  httpGet: { path: /livez, port: http, scheme: {{ upper .scheme }} }
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: { path: /livez, port: http, scheme: {{ upper .scheme }} }
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: http, scheme: {{ upper .scheme }} }
  periodSeconds: 5
  timeoutSeconds: 5
{{- with .drainSeconds }}
lifecycle:
  preStop:
    sleep: { seconds: {{ . }} }
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .own.resources }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: tmp, mountPath: /tmp }
  - { name: resources, mountPath: /etc/batchline, readOnly: true }
  {{- range $name, $secret := .certificates }}
  {{- if $secret }}
  - { name: {{ $name }}, mountPath: /run/batchline/{{ $name }}, readOnly: true }
  {{- end }}
  {{- end }}
  {{- range .own.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
