{{- if .Values.podMonitor.enabled }}
{{- range $component := list "coordinator" "worker" }}
{{- $it := dict "root" $ "component" $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (include "batchline.metadata" $it | fromYaml) (dict "labels" $.Values.podMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "batchline.selector" $it | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ $.Values.podMonitor.interval }}
      {{- if eq $component "coordinator" }}
      scheme: {{ include "batchline.scheme" $ }}
      authorization:
        credentials: { name: {{ quote $.Values.secret }}, key: viewer-token }
      {{- if $.Values.tls.secret }}
      tlsConfig:
        serverName: {{ include "batchline.host" $ }}
        {{- with $.Values.tls.ca.coordinator }}
        ca:
          secret: { name: {{ quote . }}, key: ca.crt }
        {{- end }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
