# Two ranks count to 30. If a node is lost, both run again from the last published step.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata:
  name: two-ranks
spec:
  image: busybox
  nodes: 2
  nodeLostAfter: 5s
  command:
  - sh
  - -c
  - |
    set -e
    checkpoint=$("$DISPATCH_HELPERS/dispatch-checkpoint" resume)
    step=$(cat "${checkpoint:-/dev/null}")
    echo "rank $DISPATCH_RANK of epoch $DISPATCH_EPOCH starts after step ${step:=0}"
    while [ $((step += 1)) -le 30 ]; do
      sleep 0.6
      if [ "$DISPATCH_RANK" = 0 ]; then
        echo $step > "$DISPATCH_CHECKPOINT_DIR/$step"
        "$DISPATCH_HELPERS/dispatch-checkpoint" publish $step "$DISPATCH_CHECKPOINT_DIR/$step"
      fi
    done
    echo done
  checkpoint:
    volume: shared  # On your own cluster, give claimName instead.
  policy:
    rules:
    - {causes: [preempted, node-lost], action: resubmit, budget: 3}
  pod:
    metadata:
      labels: {app: two-ranks}
    spec:
      terminationGracePeriodSeconds: 2
      volumes:
      - {name: shared, hostPath: {path: /mnt/shared}}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: two-ranks}}}
