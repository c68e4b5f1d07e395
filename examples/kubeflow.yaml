# Two ranks as a TrainJob, admitted through the Kueue queue team-a. Needs runtimes/dispatch-torch.yaml.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata:
  name: on-kubeflow
spec:
  backend: kubeflow
  kubeflow: {kind: TrainJob}  # Or PyTorchJob.
  queue: team-a               # Leave it out where there is no Kueue.
  image: busybox
  nodes: 2
  command: [sh, -c, 'echo "rank $PET_NODE_RANK of $PET_NNODES; torchrun would meet at $PET_MASTER_ADDR"']
  policy:
    rules:
    - {causes: [preempted, node-lost], action: resubmit, budget: 3}
