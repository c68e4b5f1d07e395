# Like Kubeflow's torch-distributed, except that nothing runs a failed rank again: the job's policy decides that.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: dispatch-torch
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      failurePolicy: {maxRestarts: 0}
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              # Or stopping the peers of a failed rank could have its pod deleted too, with its log.
              podReplacementPolicy: Failed
              template:
                spec:
                  restartPolicy: Never
                  containers:
                    # Each job brings its own image.
                    - name: node
