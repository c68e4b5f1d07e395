# Each value is explained in docs/install.md.
image:
  repository: dispatch-operator
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

namespaces: []
deliverySecret: ""
backendSecrets: []

admission:
  enabled: true
aggregateRoles: true
watchNodeLeases: true
backendReaders: ["system:authenticated"]
crds:
  install: true
kubeflow:
  installRuntime: false
monitoring:
  serviceMonitor: false
  alerts: false
  labels: {}
  dashboard:
    enabled: false
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}

replicas: 2
leaseDuration: 15s
logFormat: json
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
limits: {}
unhealthyNodes:
  defaults: true
  marks: []
extraArgs: []
env: []
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
