apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: pretrain}
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    image: trainer:1
    command: [torchrun, pretrain.py]
    numNodes: 4
    numProcPerNode: 2
    resourcesPerNode:
      requests: {cpu: "2", memory: 4Gi}
      limits: {memory: 8Gi}
  runtimePatches:
  - manager: example.org/platform
    trainingRuntimeSpec:
      template:
        metadata:
          labels: {team: vision}
        spec:
          replicatedJobs:
          - name: node
            template:
              spec:
                template:
                  spec:
                    nodeSelector: {pool: training}
                    volumes: [{name: data, emptyDir: {}}]
                    containers:
                    - name: node
                      volumeMounts: [{name: data, mountPath: /data}]
