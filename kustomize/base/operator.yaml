# Generated from the chart by `make generate`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dispatch-operator
  namespace: dispatch-system
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: dispatch-operator
      app.kubernetes.io/instance: dispatch-operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dispatch-operator
  namespace: dispatch-system
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:cluster
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchbackends
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchbackends/status
  verbs:
  - update
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - clustertrainingruntimes
  verbs:
  - list
  - watch
- apiGroups:
  - rights.dispatch-operator.dev
  resources:
  - records
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:jobs
rules:
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchjobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchbatches
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchjobs/status
  - dispatchbatches/status
  - dispatchjobs/finalizers
  - dispatchbatches/finalizers
  verbs:
  - update
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - create
  - update
  - patch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
  - create
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dispatch-operator.dispatch-system:view
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
rules:
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchjobs
  - dispatchbatches
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dispatch-operator.dispatch-system:edit
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchjobs
  - dispatchbatches
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dispatch-operator.dispatch-system:answer
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
rules:
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchjobs
  - dispatchbatches
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - rights.dispatch-operator.dev
  resources:
  - answers
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dispatch-operator.dispatch-system:submit
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
rules:
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchjobs
  - dispatchbatches
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - rights.dispatch-operator.dev
  resources:
  - submissions
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dispatch-operator.dispatch-system:backends
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
rules:
- apiGroups:
  - dispatch-operator.dev
  resources:
  - dispatchbackends
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: dispatch-operator.dispatch-system:cluster
subjects:
- kind: ServiceAccount
  name: dispatch-operator
  namespace: dispatch-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:jobs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: dispatch-operator.dispatch-system:jobs
subjects:
- kind: ServiceAccount
  name: dispatch-operator
  namespace: dispatch-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dispatch-operator.dispatch-system:backends
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: dispatch-operator.dispatch-system:backends
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:lease
  namespace: dispatch-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:node-leases
  namespace: kube-node-lease
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:lease
  namespace: dispatch-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: dispatch-operator.dispatch-system:lease
subjects:
- kind: ServiceAccount
  name: dispatch-operator
  namespace: dispatch-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: dispatch-operator
    app.kubernetes.io/name: dispatch-operator
  name: dispatch-operator.dispatch-system:node-leases
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: dispatch-operator.dispatch-system:node-leases
subjects:
- kind: ServiceAccount
  name: dispatch-operator
  namespace: dispatch-system
---
apiVersion: v1
kind: Service
metadata:
  name: dispatch-operator
  namespace: dispatch-system
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dispatch-operator
  namespace: dispatch-system
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: dispatch-operator
      app.kubernetes.io/instance: dispatch-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dispatch-operator
        app.kubernetes.io/instance: dispatch-operator
    spec:
      serviceAccountName: dispatch-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: dispatch-operator
                  app.kubernetes.io/instance: dispatch-operator
      containers:
      - name: operator
        image: dispatch-operator:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - dispatch-operator
        - run
        args:
        - --listen=:8080
        - --log-format=json
        - --lease-duration=15s
        ports:
        - name: metrics
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 90
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir:
          sizeLimit: 16Mi
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dispatch-operator.dispatch-system
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - dispatch-operator.dev
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - dispatchjobs
      - dispatchbatches
      - dispatchjobs/status
      - dispatchbatches/status
  variables:
  - name: writesStatus
    expression: request.?subResource.orValue('') == 'status'
  - name: maySubmit
    expression: authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed() || authorizer.group('rights.dispatch-operator.dev').resource('submissions').namespace(request.namespace)
      .check('create').allowed()
  - name: restrained
    expression: request.operation == 'UPDATE' && !variables.writesStatus && !variables.maySubmit
  - name: new
    expression: dyn(object)
  - name: old
    expression: dyn(oldObject)
  - name: editable
    expression: 'authorizer.group(''rights.dispatch-operator.dev'').resource(''answers'').namespace(request.namespace)
      .check(''create'').allowed() ? [''cancel'', ''answers''] : variables.new.spec.?cancel.orValue(false) == true ? [''cancel'']
      : []'
  validations:
  - reason: Forbidden
    message: only the operator may write status
    expression: '!variables.writesStatus || authorizer.group(''rights.dispatch-operator.dev'').resource(''records'').check(''create'').allowed()'
  - reason: Forbidden
    message: only someone who may create pods in this namespace may create a DispatchJob or DispatchBatch in it
    expression: request.operation != 'CREATE' || variables.maySubmit
  - reason: Forbidden
    message: without the right to create pods in this namespace, you may only set spec.cancel, and spec.answers if you
      have the answer role
    expression: '!variables.restrained || [variables.new.spec, variables.old.spec].all(spec, spec.all(field, field in
      variables.editable || (field in variables.new.spec && field in variables.old.spec && variables.new.spec[field] ==
      variables.old.spec[field])))'
  - reason: Forbidden
    message: without the right to create pods in this namespace, the labels, annotations and finalizers of dispatch-operator.dev
      may not be changed, nor may an owner be added
    expression: '!variables.restrained || ( variables.new.metadata.?ownerReferences.orValue([]).all(owner, owner in variables.old.metadata.?ownerReferences.orValue([]))
      && [[variables.new.metadata, variables.old.metadata], [variables.old.metadata, variables.new.metadata]].all(pair,
      pair[0].?finalizers.orValue([]).all(name, !name.startsWith(''dispatch-operator.dev/'') || name in pair[1].?finalizers.orValue([]))
      && [''labels'', ''annotations''].all(part, !(part in pair[0]) || pair[0][part].all(key, !key.startsWith(''dispatch-operator.dev/'')
      || key == ''dispatch-operator.dev/cancel-note'' || (part in pair[1] && key in pair[1][part] && pair[0][part][key]
      == pair[1][part][key])))))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dispatch-operator.dispatch-system.output
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - configmaps
  matchConditions:
  - name: by-the-operator
    expression: request.userInfo.username == 'system:serviceaccount:dispatch-system:dispatch-operator'
  variables:
  - name: addsOwnersToUpload
    expression: oldObject != null && 'dispatch-operator.dev/upload' in oldObject.metadata.?labels.orValue({}) && object.?data
      == oldObject.?data && object.?binaryData == oldObject.?binaryData && object.?immutable == oldObject.?immutable &&
      object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations
      && object.metadata.?finalizers == oldObject.metadata.?finalizers && oldObject.metadata.?ownerReferences.orValue([]).all(owner,
      owner in object.metadata.?ownerReferences.orValue([])) && object.metadata.?ownerReferences.orValue([]).all(owner,
      owner.kind in ['DispatchJob', 'DispatchBatch'] && owner.apiVersion.startsWith('dispatch-operator.dev/') || owner
      in oldObject.metadata.?ownerReferences.orValue([]))
  validations:
  - reason: Forbidden
    message: the operator may write only the ConfigMaps that keep a job's output and a batch's results, and add a job
      or batch to the owners of an upload
    expression: variables.addsOwnersToUpload || [['-output', 'DispatchJob'], ['-results', 'DispatchBatch']].exists(kept,
      object.metadata.name.endsWith(kept[0]) && [object, oldObject].all(one, one == null || one.metadata.?ownerReferences.orValue([]).exists(owner,
      owner.kind == kept[1] && owner.apiVersion.startsWith('dispatch-operator.dev/'))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dispatch-operator.dispatch-system
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  policyName: dispatch-operator.dispatch-system
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dispatch-operator.dispatch-system.output
  labels:
    app.kubernetes.io/name: dispatch-operator
    app.kubernetes.io/instance: dispatch-operator
spec:
  policyName: dispatch-operator.dispatch-system.output
  validationActions:
  - Deny
