"""The `memory` adapter: a scheduler in the operator's memory that runs nothing. It serves tests and simulation."""

from dispatch_adapters.memory.profile import MemoryProfile, Settings
from dispatch_adapters.memory.scheduler import MemoryScheduler
from dispatch_operator.backends import Adapter

ADAPTER = Adapter(
    settings=Settings,
    profile=lambda settings, _cluster: MemoryProfile(settings),
    connect=lambda settings, _cluster, wake: MemoryScheduler(wake, endings=settings.endings),
)
