"""The `pods` adapter: one plain pod for each rank."""

from dispatch_adapters.kubernetes.kueue.workloads import KUEUE_PRESENCE, WORKLOAD_WATCH
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_adapters.kubernetes.profile import NoSettings
from dispatch_adapters.pods.backend import PodsBackend
from dispatch_adapters.pods.profile import PodsProfile
from dispatch_adapters.pods.service import SERVICE_WATCH
from dispatch_operator.backends import Adapter

ADAPTER = Adapter(
    settings=NoSettings,
    profile=lambda _settings, cluster: PodsProfile(cluster),
    connect=lambda _settings, cluster, wake: PodsBackend(cluster, wake),
    watches=(POD_WATCH, NODE_WATCH, WORKLOAD_WATCH, SERVICE_WATCH),
    planning_watches=(KUEUE_PRESENCE,),
)
