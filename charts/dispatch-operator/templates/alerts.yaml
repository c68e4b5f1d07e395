{{- if .Values.monitoring.alerts }}
{{- $job := printf "job=%q" (include "dispatch.name" .) }}
{{- $own := printf "%s,namespace=%q" $job .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "dispatch.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "dispatch.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  groups:
  - name: dispatch-operator
    rules:
    - alert: DispatchNoLeader
      expr: absent(dispatch_leader{ {{- $own -}} } == 1)
      for: 5m
      labels: {severity: critical}
      annotations: {summary: "No replica leads, so no job is started or recovered."}
    - alert: DispatchEscalationOpen
      expr: max by (namespace, kind) (dispatch_open_escalations{ {{- $job -}} }) > 0
      for: 5m
      labels: {severity: warning}
      annotations: {summary: "A job needs a person. See: kubectl dispatch escalations -n {{ `{{ $labels.namespace }}` }}"}
    - alert: DispatchUnreachable
      expr: max by (namespace) (dispatch_unreachable{ {{- $job -}} }) > 0
      for: 1m
      labels: {severity: critical}
      annotations: {summary: "The operator cannot find, open or stop jobs. See: kubectl dispatch status -n {{ `{{ $labels.namespace }}` }}"}
    - alert: DispatchDeliveryFailing
      expr: max(dispatch_undelivered_notices{ {{- $own -}} }) > 0
      for: 10m
      labels: {severity: critical}
      annotations: {summary: "Open escalations or holds do not reach their target. The operator's log says why."}
    - alert: DispatchPassesFailing
      expr: sum by (queue) (rate(dispatch_reconcile_errors_total{ {{- $own -}} }[5m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations: {summary: "Reconciles keep failing. The operator's log says why."}
    - alert: DispatchQueueBacklog
      expr: max by (queue) (dispatch_queue_depth{ {{- $own -}} }) > 100
      for: 15m
      labels: {severity: warning}
      annotations: {summary: "The operator is behind. Check its CPU and the API server's latency."}
{{- end }}
