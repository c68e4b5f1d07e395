"""The `kubeflow` adapter: one TrainJob or PyTorchJob for each attempt, whose pods are its ranks.

Throughout this package, that TrainJob or PyTorchJob is called the *parent*.
"""

from dispatch_adapters.kubeflow.backend import KubeflowBackend
from dispatch_adapters.kubeflow.kinds import KINDS, RUNTIME_WATCHES
from dispatch_adapters.kubeflow.profile import KubeflowProfile
from dispatch_adapters.kubernetes.kueue.workloads import KUEUE_PRESENCE, WORKLOAD_WATCH
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_adapters.kubernetes.profile import NoSettings
from dispatch_operator.backends import Adapter

ADAPTER = Adapter(
    settings=NoSettings,
    profile=lambda _settings, cluster: KubeflowProfile(cluster),
    connect=lambda _settings, cluster, wake: KubeflowBackend(cluster, wake),
    watches=(POD_WATCH, NODE_WATCH, WORKLOAD_WATCH, *(kind.watch for kind in KINDS.values())),
    planning_watches=(
        KUEUE_PRESENCE,
        *(kind.presence for kind in KINDS.values()),
        *RUNTIME_WATCHES.values(),
    ),
)
