apiVersion: v1
kind: Service
metadata:
  name: {{ include "dispatch.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "dispatch.labels" . }}
spec:
  clusterIP: None
  selector: {{ include "dispatch.labels" . }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "dispatch.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "dispatch.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{ include "dispatch.labels" . }}
  endpoints:
  # Without honorLabels, the label `namespace` would be the operator's namespace, not the job's.
  - {port: metrics, honorLabels: true}
{{- end }}
