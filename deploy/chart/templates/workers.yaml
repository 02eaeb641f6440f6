{{- $tls := .Values.tls }}
{{- $scheme := include "batchline.scheme" . }}
{{- range $pool, $overrides := .Values.pools }}
{{- $own := mergeOverwrite (deepCopy $.Values.worker) $overrides }}
{{- $args := list
  (printf "--coordinator=%s://%s:7700" $scheme (include "batchline.host" $))
  (printf "--pool=%s" $pool)
  (printf "--slots=%d" (int $own.slots))
  (printf "--grace=%ds" (int $own.graceSeconds))
}}
{{- if $tls.ca.coordinator }}
{{- $args = append $args "--tls-ca=/run/batchline/coordinator-ca/ca.crt" }}
{{- end }}
{{- $it := dict
  "root" $
  "component" "worker"
  "pool" $pool
  "own" $own
  "args" $args
  "ports" (dict "http" 7701)
  "secrets" (dict "BATCHLINE_AMQP_URL" "amqp-url" "BATCHLINE_TOKEN" "worker-token")
  "certificates" (dict "coordinator-ca" $tls.ca.coordinator "amqp-ca" $tls.ca.amqp "postgres-ca" $tls.ca.postgres)
  "scheme" "http"
  "drainSeconds" 0
  "stopSeconds" $own.graceSeconds
}}
{{- if gt (int $own.scaling.min) (int $own.scaling.max) }}
{{- fail (printf "pool `%s` has a scaling.min above its scaling.max: raise scaling.max" $pool) }}
{{- end }}
---
{{ include "batchline.workload" $it }}
---
{{ include (printf "batchline.scaleBy.%s" $own.scaling.by) $it }}
{{- end }}
