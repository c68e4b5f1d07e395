{{- define "dispatch.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases with the same name would clash. */}}
{{- define "dispatch.clusterName" -}}
{{ include "dispatch.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "dispatch.labels" -}}
{app.kubernetes.io/name: {{ .Chart.Name }}, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
{{- end }}

{{/* Takes a list of the root context and either NAME or NAMESPACE/NAME. Gives NAMESPACE/NAME. */}}
{{- define "dispatch.secret" -}}
{{ if not (contains "/" (last .)) }}{{ (first .).Release.Namespace }}/{{ end }}{{ last . }}
{{- end }}

{{/* A role with its binding to the operator. Without a namespace, both are cluster-wide. */}}
{{- define "dispatch.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s:%s" (include "dispatch.clusterName" .root) .purpose }}
{{- $metadata := dict "name" $name "labels" (include "dispatch.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
{{ .rules | trim }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
- {kind: ServiceAccount, name: {{ include "dispatch.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
