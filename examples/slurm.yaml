# Runs on the Slurm of `dispatch-sandbox up --slurm`. The first run exits 75, and Slurm itself requeues the job.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata: {name: on-slurm}
spec:
  backend: slurm
  nodes: 2
  timeLimit: 10m
  command:
  - sh
  - -c
  - |
    echo "rank $DISPATCH_RANK on $(hostname), epoch $DISPATCH_EPOCH"
    [ "$DISPATCH_EPOCH" -gt 1000000 ] || exit 75
  policy:
    rules:
    - {causes: [preempted, node-lost], action: requeue, budget: 3}
    - {causes: [non-zero-exit], exitCodes: [75], action: requeue, budget: 1}
