# For `dispatch-sandbox up --slurm`. No node there is in either pool, so the job falls back twice and runs on Slurm.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata: {name: anywhere}
spec:
  image: busybox
  command: [sh, -c, 'echo "epoch $DISPATCH_EPOCH runs on $(hostname)"']
  pod: {spec: {nodeSelector: {pool: spot}}}
  queueLimit: 20s
  fallbacks:
  - {name: on-demand, pod: {spec: {nodeSelector: {pool: on-demand}}}}
  - {name: campus, backend: slurm}
  policy:
    rules:
    - {causes: [no-capacity], action: resubmit, budget: 2, fallBack: true}
    - {causes: [preempted], action: resubmit, budget: 3, whenSpent: fall-back}
