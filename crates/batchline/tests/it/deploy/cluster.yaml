# What the chart expects of a cluster. The three schemas are not those that KEDA and the Prometheus Operator ship:
# they are written from those projects' documented fields, and hold only the ones that the chart uses.
apiVersion: v1
kind: Namespace
metadata:
  name: batch
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: default }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: scaledobjects.keda.sh }
spec:
  group: keda.sh
  scope: Namespaced
  names: { kind: ScaledObject, plural: scaledobjects }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [scaleTargetRef, triggers]
              properties:
                scaleTargetRef: &by-name { type: object, required: [name], properties: { name: { type: string } } }
                minReplicaCount: { type: integer }
                maxReplicaCount: { type: integer }
                pollingInterval: { type: integer }
                triggers:
                  type: array
                  items:
                    type: object
                    required: [type, metadata]
                    properties:
                      type: { type: string, enum: [metrics-api] }
                      metricType: { type: string, enum: [AverageValue, Value] }
                      authenticationRef: *by-name
                      metadata:
                        type: object
                        required: [url, valueLocation, targetValue]
                        properties:
                          url: { type: string }
                          valueLocation: { type: string }
                          targetValue: { type: string }
                          authMode: { type: string, enum: [apiKey, basic, tls, bearer] }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: triggerauthentications.keda.sh }
spec:
  group: keda.sh
  scope: Namespaced
  names: { kind: TriggerAuthentication, plural: triggerauthentications }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [secretTargetRef]
              properties:
                secretTargetRef:
                  type: array
                  items:
                    type: object
                    required: [parameter, name, key]
                    properties: { parameter: { type: string }, name: { type: string }, key: { type: string } }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: podmonitors.monitoring.coreos.com }
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: { kind: PodMonitor, plural: podmonitors }
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [selector]
              properties:
                selector:
                  type: object
                  properties: { matchLabels: { type: object, additionalProperties: { type: string } } }
                podMetricsEndpoints:
                  type: array
                  items:
                    type: object
                    properties:
                      port: { type: string }
                      path: { type: string }
                      interval: { type: string }
                      scheme: { type: string, enum: [http, https] }
                      authorization:
                        type: object
                        properties:
                          credentials: &key { type: object, properties: { name: { type: string }, key: { type: string } } }
                      tlsConfig:
                        type: object
                        properties:
                          serverName: { type: string }
                          ca: { type: object, properties: { secret: *key } }
