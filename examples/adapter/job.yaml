# Whoever may use this backend can run any command as the operator's user, on the operator's machine.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchBackend
metadata: {name: workstation}
spec:
  adapter: local
  settings: {spoolDir: /var/tmp/dispatch-local}
  namespaces: [default]
---
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata: {name: hello, namespace: default}
spec:
  backend: workstation
  command: [sh, -c, 'echo "hello from rank $DISPATCH_RANK"']
  nodes: 2
  policy:
    rules:
    - {causes: [non-zero-exit], action: restart, budget: 2}
