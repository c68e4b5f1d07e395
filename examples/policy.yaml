# A different answer for each kind of failure. The command exits 75 once, and so is restarted.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata:
  name: policy
spec:
  image: busybox
  command: [sh, -c, 'test "$DISPATCH_EPOCH" != 1000000 || exit 75']
  resources: {cpu: 100m, memory: 64Mi}
  timeLimit: 4h
  hangTimeout: 20m
  policy:
    rules:
    - {causes: [preempted, node-lost, hung], action: resubmit, budget: 3, backoff: 10s, avoidNodes: true}
    - causes: [out-of-memory]
      action: resubmit
      budget: 2
      grow: {memory: {percent: 50, upTo: 1Gi}}
      whenSpent: hold
      holdFor: 8h
    - {causes: [non-zero-exit], exitCodes: [75], action: restart, budget: 2}
    - {causes: [time-limit], action: hold, holdFor: 2h}
