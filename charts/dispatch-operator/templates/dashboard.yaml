{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dispatch.clusterName" $ }}.dashboard
  namespace: {{ default $.Release.Namespace .namespace | quote }}
  labels: {{ merge (include "dispatch.labels" $ | fromYaml) (default dict .labels) | toJson }}
  annotations: {{ default dict .annotations | toJson }}
data:
  dispatch-operator.json: {{ $.Files.Get "dashboards/dispatch-operator.json" | toJson }}
{{- end }}
{{- end }}
