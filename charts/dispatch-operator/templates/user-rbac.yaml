{{- define "dispatch.userRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "dispatch.clusterName" .root }}:{{ .name }}
  labels:
    {{- include "dispatch.labels" .root | fromYaml | toYaml | nindent 4 }}
    {{- range .root.Values.aggregateRoles | ternary .into list }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
- apiGroups: [dispatch-operator.dev]
  resources: [{{ .resources | default "dispatchjobs, dispatchbatches" }}]
  verbs: [{{ .verbs }}]
{{- with .right }}
- apiGroups: [rights.dispatch-operator.dev]
  resources: [{{ . }}]
  verbs: [create]
{{- end }}
{{- end }}

{{- $read := "get, list, watch" }}
{{- $write := "get, list, watch, create, update, patch, delete, deletecollection" }}
{{- include "dispatch.userRole" (dict "root" . "name" "view" "verbs" $read "into" (list "view")) }}
{{- include "dispatch.userRole" (dict "root" . "name" "edit" "verbs" $write "into" (list "edit" "admin")) }}
{{- include "dispatch.userRole" (dict "root" . "name" "answer" "verbs" "get, list, watch, patch" "right" "answers") }}
{{- include "dispatch.userRole" (dict "root" . "name" "submit" "verbs" $write "right" "submissions") }}

{{- /* Backends are cluster-scoped, so `kubectl dispatch plan` needs a cluster-wide binding to list them. */}}
{{- include "dispatch.userRole" (dict "root" . "name" "backends" "verbs" $read "resources" "dispatchbackends") }}
{{- with .Values.backendReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "dispatch.clusterName" $ }}:backends
  labels: {{ include "dispatch.labels" $ }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "dispatch.clusterName" $ }}:backends
subjects:
{{- range . }}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
{{- end }}
{{- end }}
