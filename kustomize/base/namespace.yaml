apiVersion: v1
kind: Namespace
metadata:
  name: dispatch-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
