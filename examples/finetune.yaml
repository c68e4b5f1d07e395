apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata: {name: finetune}
spec:
  image: torch:sandbox                    # any image with Transformers and obstore
  command: [torchrun, /code/finetune.py]  # an ordinary Trainer script, unedited
  nodes: 2
  checkpoint: {framework: transformers, url: s3://checkpoints/team-a}
  policy:
    rules:
    - {causes: [preempted, node-lost], action: resubmit, budget: 3}
  pod:                                    # the script, and the bucket's credentials
    spec:
      volumes: [{name: code, configMap: {name: finetune}}]
      containers:
      - {name: main, volumeMounts: [{name: code, mountPath: /code}], envFrom: [{secretRef: {name: sandbox-s3}}]}
