"""The planner's view of plain pods. Nearly all of it is shared with Kubeflow."""

from dispatch_adapters.kubernetes.profile import KubernetesProfile


class PodsProfile(KubernetesProfile):
    extensions = ("pod",)
    pods_ready_note = (
        "Where Kueue's waitForPodsReady is on, as it is by default, a rank that has succeeded counts as not ready: "
        "Kueue evicts the ranks that still work 30 minutes later."
    )
