apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "batchline.metadata" (dict "root" . "component" "resources") | nindent 2 }}
data:
  batchline.yaml: {{ toJson .Values.resourcesFile }}
