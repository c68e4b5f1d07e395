"""The `kubeflow` adapter: one TrainJob or PyTorchJob for each attempt, whose pods are its ranks."""

from dispatch_adapters import pods
from dispatch_adapters.kubeflow.backend import KubeflowBackend
from dispatch_adapters.kubeflow.kinds import KINDS, RUNTIME_WATCHES
from dispatch_adapters.kubeflow.profile import KubeflowProfile
from dispatch_operator.backends import Adapter

ADAPTER = Adapter(
    settings=pods.Settings,
    profile=lambda _settings, cluster: KubeflowProfile(cluster),
    connect=lambda _settings, cluster, wake: KubeflowBackend(cluster, wake),
    watches=(*pods.ADAPTER.watches, *(kind.watch for kind in KINDS.values())),
    planning_watches=(
        *pods.ADAPTER.planning_watches,
        *(kind.presence for kind in KINDS.values()),
        *RUNTIME_WATCHES.values(),
    ),
)
