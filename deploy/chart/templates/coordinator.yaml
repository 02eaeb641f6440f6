{{- $tls := .Values.tls }}
{{- if and $tls.ca.coordinator (not $tls.secret) }}
{{- fail "tls.ca.coordinator is set, but the coordinators have no certificate: set tls.secret too" }}
{{- end }}
{{- $args := list (printf "--listen=%s:7700" .Values.bindAddress) }}
{{- with .Values.coordinator.retain }}
{{- $args = append $args (printf "--retain=%s" .) }}
{{- end }}
{{- if $tls.secret }}
{{- $args = concat $args (list "--tls-cert=/run/batchline/tls/tls.crt" "--tls-key=/run/batchline/tls/tls.key") }}
{{- end }}
{{- $it := dict
  "root" .
  "component" "coordinator"
  "own" .Values.coordinator
  "replicas" .Values.coordinator.replicas
  "args" $args
  "ports" (dict "grpc" 7700 "http" 7701)
  "secrets" (dict
    "BATCHLINE_DATABASE_URL" "database-url"
    "BATCHLINE_AMQP_URL" "amqp-url"
    "BATCHLINE_WORKER_TOKEN" "worker-token"
    "BATCHLINE_SUBMITTER_TOKEN" "submitter-token"
    "BATCHLINE_VIEWER_TOKEN" "viewer-token")
  "certificates" (dict "tls" $tls.secret "amqp-ca" $tls.ca.amqp "postgres-ca" $tls.ca.postgres)
  "scheme" (include "batchline.scheme" .)
  "drainSeconds" 5
  "stopSeconds" 3
}}
{{ include "batchline.workload" $it }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "batchline.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "batchline.selector" $it | nindent 4 }}
  ports:
    {{- range $name, $port := $it.ports }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
      appProtocol: {{ if $tls.secret }}tls{{ else }}{{ $name }}{{ end }}
    {{- end }}
