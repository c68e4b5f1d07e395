# Twelve tasks, one for each combination, packed into three jobs that run two at a time.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchBatch
metadata:
  name: sweep
spec:
  template:
    image: busybox
    policy:
      rules:
      - {causes: [preempted, node-lost], action: resubmit, budget: 3}
  sweep:
    command: [sh, -c, 'echo "task $DISPATCH_TASK_INDEX: rate $LR, seed $SEED"']
    matrix:
      LR: ["0.1", "0.01", "0.001"]
      SEED: [1, 2, 3, 4]
  groupSize: 4
  parallelDegree: 2
  taskRetries: 1
  tolerate: 10%
