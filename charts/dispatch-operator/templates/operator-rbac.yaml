{{- define "dispatch.jobRules" }}
- apiGroups: [dispatch-operator.dev]
  resources: [dispatchjobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [dispatch-operator.dev]
  resources: [dispatchbatches]
  verbs: [get, list, watch, delete]
# On some clusters, setting blockOwnerDeletion needs the right to update the owner's finalizers.
- apiGroups: [dispatch-operator.dev]
  resources: [dispatchjobs/status, dispatchbatches/status, dispatchjobs/finalizers, dispatchbatches/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, delete]
# For kept output, results and uploads. The admission policy confines the writes to those.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, create, update, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [list, create]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, delete]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainingruntimes]
  verbs: [list, watch]
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs]
  verbs: [get, list, watch, create, patch, delete]
{{- end }}

{{- define "dispatch.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [dispatch-operator.dev]
  resources: [dispatchbackends]
  verbs: [get, list, watch]
- apiGroups: [dispatch-operator.dev]
  resources: [dispatchbackends/status]
  verbs: [update]
- apiGroups: [trainer.kubeflow.org]
  resources: [clustertrainingruntimes]
  verbs: [list, watch]
# The admission policy requires this right for writing status.
- apiGroups: [rights.dispatch-operator.dev]
  resources: [records]
  verbs: [create]
{{- end }}

{{- define "dispatch.nodeLeaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
{{- end }}

{{- define "dispatch.leaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "dispatch.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "dispatch.labels" . }}
{{- include "dispatch.grant" (dict "root" . "purpose" "cluster" "rules" (include "dispatch.clusterRules" .)) }}
{{- include "dispatch.grant" (dict "root" . "purpose" "lease" "namespace" .Release.Namespace "rules" (include "dispatch.leaseRules" .)) }}
{{- /* After `helm upgrade --reuse-values` the key may be absent. */}}
{{- if ne (toString .Values.watchNodeLeases) "false" }}
{{- include "dispatch.grant" (dict "root" . "purpose" "node-leases" "namespace" "kube-node-lease" "rules" (include "dispatch.nodeLeaseRules" .)) }}
{{- end }}
{{- range .Values.namespaces | default (list "") }}
{{- include "dispatch.grant" (dict "root" $ "purpose" "jobs" "namespace" . "rules" (include "dispatch.jobRules" $)) }}
{{- end }}

{{- $secrets := dict }}
{{- range append (.Values.backendSecrets | default list) .Values.deliverySecret | compact }}
{{- $path := include "dispatch.secret" (list $ .) }}
{{- $_ := set $secrets (dir $path) (append (get $secrets (dir $path) | default list) (base $path) | uniq) }}
{{- end }}
{{- range $namespace, $names := $secrets }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $names "verbs" (list "get") }}
{{- include "dispatch.grant" (dict "root" $ "purpose" "secrets" "namespace" $namespace "rules" (toYaml (list $rule))) }}
{{- end }}
