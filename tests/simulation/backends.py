"""The backends of one seed: one, or several that have schedulers of their own or share one."""

from dataclasses import dataclass, replace

from dispatch_adapters.memory import MemoryProfile
from dispatch_operator.api.plan import Address
from dispatch_operator.api.policy import Signature
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import Object
from simulation.culprits import BACKEND_SIGNATURE
from simulation.outages import Outages
from simulation.scheduler import Scheduler


@dataclass(frozen=True)
class _OneObjectProfile(MemoryProfile):
    """As Slurm's."""

    unread = ("image", "node_silent_after")

    def capabilities(self):
        return super().capabilities() | {"Gang": "No"}


class Backend:
    """One adapter's way to a scheduler. It fails by itself, even if another backend leads to the same scheduler."""

    def __init__(self, world, name, scheduler, *, disowns=False):
        self._world = world
        self.name, self.scheduler = name, scheduler
        self.outages = Outages(world, self)
        self._disowns = disowns

    def __str__(self):
        return self.name

    def site(self, name, settings):
        profile = _OneObjectProfile if self.scheduler.one_object else MemoryProfile
        address = Address(name=name, adapter=self.name, outside=settings.outside)
        return Site(address, profile(settings), signatures=[Signature(**BACKEND_SIGNATURE)])

    def view(self, key):
        """A version, and the objects under the key, each with its job."""
        entries = self.scheduler.memory.entries.values()
        return self._world.timeline.number(), [
            (entry.job, self._read(entry)) for entry in entries if entry.job.key == key
        ]

    def announce(self, key):
        view = self.view(key)
        self.outages.note_change(key)
        for operator in self._world.operators:
            operator.object_events[self].send(key, *view)

    def _read(self, entry):
        """It takes another backend's object for a stranger's, or for its own, whose end it then cannot read."""
        state = entry.state
        if entry.request is None or entry.request.resolved.backend.adapter == self.name:
            return state
        return Object(state.name, state.uid) if self._disowns else replace(state, end=None, alive=True, retained=False)


def draw_backends(world, *, several):
    """Jobs start on the first."""
    timeline, chance = world.timeline, world.timeline.chance
    first = Scheduler(world, "a", one_object=chance(world.theme.one_object), counts_ids=several)
    schedulers = [first]
    if several:
        second = Scheduler(world, "b", one_object=chance(0.3 if first.one_object else 0.6), counts_ids=True)
        shared = [one for one in (first, second) if not one.one_object][:1] if chance(0.35) else []
        schedulers += shared if first in shared and chance(0.3) else [second, *shared]
    return [
        Backend(world, f"{scheduler.name}{number}", scheduler, disowns=several and timeline.chance(0.5))
        for number, scheduler in enumerate(schedulers, 1)
    ]
