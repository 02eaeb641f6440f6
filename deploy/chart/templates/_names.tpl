{{/* Short enough that "-worker-POOL" and KEDA's "keda-hpa-" still fit in 63 characters. */}}
{{- define "batchline.name" -}}
{{- $name := ternary .Release.Name (printf "%s-batchline" .Release.Name) (contains "batchline" .Release.Name) -}}
{{- if gt (len $name) 26 -}}
{{- printf "%s-%s" (trunc 19 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{- define "batchline.host" -}}
{{ include "batchline.name" . }}-coordinator.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "batchline.scheme" -}}
{{ if .Values.tls.secret }}https{{ else }}http{{ end }}
{{- end }}

{{/* These two take `root`, `component` and, for one pool, `pool`. */}}
{{- define "batchline.selector" -}}
app.kubernetes.io/name: batchline
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- with .pool }}
batchline/pool: {{ quote . }}
{{- end }}
{{- end }}

{{- define "batchline.metadata" -}}
name: {{ list (include "batchline.name" .root) .component .pool | compact | join "-" }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "batchline.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}
