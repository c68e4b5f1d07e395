apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: tune}
spec:
  nprocPerNode: "2"
  runPolicy: {backoffLimit: 4, cleanPodPolicy: All}
  pytorchReplicaSpecs:
    Master:
      template: &template
        spec:
          containers:
          - name: pytorch
            image: tuner:1
            command: [torchrun, tune.py]
            resources:
              limits: {nvidia.com/gpu: 2}
    Worker:
      replicas: 3
      template: *template
