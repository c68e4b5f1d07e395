{{- /* The API group rights.dispatch-operator.dev exists only in RBAC rules. It is a separate group so that
a wildcard on dispatch-operator.dev grants none of its rights. */}}
{{- if .Values.admission.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "dispatch.clusterName" . }}
  labels: {{ include "dispatch.labels" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [dispatch-operator.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [dispatchjobs, dispatchbatches, dispatchjobs/status, dispatchbatches/status]
  variables:
  - name: writesStatus
    expression: request.?subResource.orValue('') == 'status'
  - name: maySubmit
    expression: >-
      authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed() ||
      authorizer.group('rights.dispatch-operator.dev').resource('submissions').namespace(request.namespace)
      .check('create').allowed()
  - name: restrained
    expression: request.operation == 'UPDATE' && !variables.writesStatus && !variables.maySubmit
  - name: new
    expression: dyn(object)
  - name: old
    expression: dyn(oldObject)
  # ttlAfterFinished is not among them: it would let someone who may not delete a job have the operator do so.
  # An answer can start pods again, and so can taking back a cancel, so both need the answer role.
  - name: editable
    expression: >-
      authorizer.group('rights.dispatch-operator.dev').resource('answers').namespace(request.namespace)
      .check('create').allowed() ? ['cancel', 'answers'] :
      variables.new.spec.?cancel.orValue(false) == true ? ['cancel'] : []
  validations:
  # This right is checked cluster-wide, since a forged plan could name a backend that is closed to the namespace.
  - reason: Forbidden
    message: only the operator may write status
    expression: >-
      !variables.writesStatus ||
      authorizer.group('rights.dispatch-operator.dev').resource('records').check('create').allowed()
  - reason: Forbidden
    message: only someone who may create pods in this namespace may create a DispatchJob or DispatchBatch in it
    expression: request.operation != 'CREATE' || variables.maySubmit
  - reason: Forbidden
    message: >-
      without the right to create pods in this namespace, you may only set spec.cancel, and spec.answers if you
      have the answer role
    expression: >-
      !variables.restrained ||
      [variables.new.spec, variables.old.spec].all(spec, spec.all(field, field in variables.editable ||
      (field in variables.new.spec && field in variables.old.spec &&
      variables.new.spec[field] == variables.old.spec[field])))
  # A batch finds its jobs by owner and label, reads their tasks from an annotation, and opens them.
  # So changing these could make a batch start a job.
  - reason: Forbidden
    message: >-
      without the right to create pods in this namespace, the labels, annotations and finalizers of
      dispatch-operator.dev may not be changed, nor may an owner be added
    expression: >-
      !variables.restrained || (
      variables.new.metadata.?ownerReferences.orValue([]).all(owner,
      owner in variables.old.metadata.?ownerReferences.orValue([])) &&
      [[variables.new.metadata, variables.old.metadata], [variables.old.metadata, variables.new.metadata]].all(pair,
      pair[0].?finalizers.orValue([]).all(name,
      !name.startsWith('dispatch-operator.dev/') || name in pair[1].?finalizers.orValue([])) &&
      ['labels', 'annotations'].all(part, !(part in pair[0]) || pair[0][part].all(key,
      !key.startsWith('dispatch-operator.dev/') || key == 'dispatch-operator.dev/cancel-note' ||
      (part in pair[1] && key in pair[1][part] && pair[0][part][key] == pair[1][part][key])))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "dispatch.clusterName" . }}
  labels: {{ include "dispatch.labels" . }}
spec:
  policyName: {{ include "dispatch.clusterName" . }}
  validationActions: [Deny]
  {{- with .Values.namespaces }}
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
  {{- end }}
---
# RBAC cannot limit a right to some names that are not known in advance.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "dispatch.clusterName" . }}.output
  labels: {{ include "dispatch.labels" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [configmaps]
  matchConditions:
  - name: by-the-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "dispatch.name" . }}'
  variables:
  - name: addsOwnersToUpload
    expression: >-
      oldObject != null && 'dispatch-operator.dev/upload' in oldObject.metadata.?labels.orValue({}) &&
      object.?data == oldObject.?data && object.?binaryData == oldObject.?binaryData &&
      object.?immutable == oldObject.?immutable && object.metadata.?labels == oldObject.metadata.?labels &&
      object.metadata.?annotations == oldObject.metadata.?annotations &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      oldObject.metadata.?ownerReferences.orValue([]).all(owner, owner in object.metadata.?ownerReferences.orValue([])) &&
      object.metadata.?ownerReferences.orValue([]).all(owner,
      owner.kind in ['DispatchJob', 'DispatchBatch'] && owner.apiVersion.startsWith('dispatch-operator.dev/') ||
      owner in oldObject.metadata.?ownerReferences.orValue([]))
  validations:
  - reason: Forbidden
    message: >-
      the operator may write only the ConfigMaps that keep a job's output and a batch's results, and add a job or batch
      to the owners of an upload
    expression: >-
      variables.addsOwnersToUpload ||
      [['-output', 'DispatchJob'], ['-results', 'DispatchBatch']].exists(kept, object.metadata.name.endsWith(kept[0]) &&
      [object, oldObject].all(one, one == null || one.metadata.?ownerReferences.orValue([]).exists(owner,
      owner.kind == kept[1] && owner.apiVersion.startsWith('dispatch-operator.dev/'))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "dispatch.clusterName" . }}.output
  labels: {{ include "dispatch.labels" . }}
spec:
  policyName: {{ include "dispatch.clusterName" . }}.output
  validationActions: [Deny]
{{- end }}
