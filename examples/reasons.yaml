# Retries when the hardware failed, waits for a person when training diverged, and fails on any other error.
# The command pretends to meet a GPU fault once, and so is resubmitted.
apiVersion: dispatch-operator.dev/v1alpha1
kind: DispatchJob
metadata:
  name: reasons
spec:
  image: busybox
  command:
  - sh
  - -c
  - |
    test "$DISPATCH_EPOCH" != 1000000 && exit 0
    echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    exit 1
  policy:
    signatures:
    - {reason: diverged, contains: loss is NaN, hint: Lower the learning rate.}
    rules:
    # With more than one node in the cluster, add avoidNodes: true.
    - {causes: [non-zero-exit], reasons: [gpu-fault, network, node-unhealthy], action: resubmit, budget: 5}
    - {causes: [non-zero-exit], reasons: [diverged], action: hold, holdFor: 8h}
