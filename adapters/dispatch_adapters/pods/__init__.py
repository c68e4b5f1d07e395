"""The `pods` adapter: one plain pod for each rank."""

from dispatch_adapters.pods.backend import PodsBackend
from dispatch_adapters.pods.profile import PodsProfile
from dispatch_adapters.pods.watches import KUEUE_PRESENCE, NODE_WATCH, POD_WATCH, WORKLOAD_WATCH
from dispatch_operator.api.model import Input
from dispatch_operator.backends import Adapter


class Settings(Input):
    """There are none."""


ADAPTER = Adapter(
    settings=Settings,
    profile=lambda _settings, cluster: PodsProfile(cluster),
    connect=lambda _settings, cluster, wake: PodsBackend(cluster, wake),
    watches=(POD_WATCH, NODE_WATCH, WORKLOAD_WATCH),
    planning_watches=(KUEUE_PRESENCE,),
)
