apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata:
  name: hello
spec:
  image: busybox
  command: [echo, hello]
  policy:
    rules:
    - {causes: [preempted, node-lost], action: resubmit, budget: 3}
