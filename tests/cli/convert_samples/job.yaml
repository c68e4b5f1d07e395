apiVersion: batch/v1
kind: Job
metadata:
  name: render
  labels:
    kueue.x-k8s.io/queue-name: team-a
    app: render
spec:
  suspend: true
  backoffLimit: 2
  activeDeadlineSeconds: 5400
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: render
        image: busybox
        command: [render]
        args: ["--scene=$(SCENE)"]
        env:
        - name: SCENE
          value: café
        resources:
          limits: {cpu: 2, memory: 1Gi}
        volumeMounts:
        - {name: scratch, mountPath: /scratch}
      volumes:
      - name: scratch
        emptyDir: {}
