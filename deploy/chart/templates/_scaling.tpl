{{/* Each takes what batchline.workload takes for a pool. */}}
{{- define "batchline.scaleBy.cpu" -}}
{{- if not (int .own.scaling.min) -}}
{{- fail (printf "pool `%s` could never wake from 0 workers on CPU: set scaling.min to 1, or scaling.by to backlog" .pool) -}}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "batchline.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ (include "batchline.metadata" . | fromYaml).name }}
  minReplicas: {{ int .own.scaling.min }}
  maxReplicas: {{ int .own.scaling.max }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ int .own.scaling.cpuPercent }} }
{{- end }}

{{- define "batchline.scaleBy.backlog" -}}
{{- $name := (include "batchline.metadata" . | fromYaml).name -}}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "batchline.metadata" . | nindent 2 }}
spec:
  secretTargetRef:
    - { parameter: token, name: {{ quote .root.Values.secret }}, key: viewer-token }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "batchline.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $name }} }
  minReplicaCount: {{ int .own.scaling.min }}
  maxReplicaCount: {{ int .own.scaling.max }}
  pollingInterval: 5
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: {{ include "batchline.scheme" .root }}://{{ include "batchline.host" .root }}:7701/backlog/{{ .pool }}
        valueLocation: tasks
        targetValue: {{ int .own.slots | quote }}
        authMode: bearer
      authenticationRef: { name: {{ $name }} }
{{- end }}
