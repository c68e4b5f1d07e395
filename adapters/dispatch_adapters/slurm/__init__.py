"""The `slurm` adapter: one Slurm job for all ranks, driven by Slurm's own commands, locally or over SSH."""

from dispatch_adapters.slurm.backend import SlurmBackend
from dispatch_adapters.slurm.profile import SlurmProfile
from dispatch_adapters.slurm.settings import Settings
from dispatch_adapters.slurm.shell import Local, Shell
from dispatch_adapters.slurm.ssh import Ssh
from dispatch_operator.backends import Adapter, Wake
from dispatch_operator.kube.cluster import Cluster


def _connect(settings: Settings, cluster: Cluster, wake: Wake) -> SlurmBackend:
    shell = Shell(settings, Ssh(settings.ssh, cluster.api) if settings.ssh else Local())
    return SlurmBackend(settings, shell, wake, cluster.api, cluster.node_health)


ADAPTER = Adapter(settings=Settings, profile=lambda settings, _cluster: SlurmProfile(settings), connect=_connect)
