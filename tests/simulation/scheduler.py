"""The memory adapter's scheduler, with the faults of a real one, such as refusals, late creates and holds."""

import itertools

from dispatch_adapters.memory import MemoryScheduler
from dispatch_operator.core.port import Reply
from simulation.full_cluster import Room
from simulation.gone_nodes import Nodes
from simulation.ranks import Process
from simulation.rules import Allocation
from simulation.runs import Run
from simulation.timeline import require


def finished(coroutine):
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the memory scheduler never waits")


class Scheduler:
    def __init__(self, world, name, *, one_object, counts_ids):
        """With `counts_ids` it numbers its objects from 1, so another scheduler gives out the same ids."""
        self._world = world
        self._timeline = timeline = world.timeline
        self.name, self.nodes = name, Nodes(timeline, name)
        self.one_object = one_object
        """Whether one object stands for all ranks, as on Slurm."""
        new_id = itertools.count(1).__next__ if counts_ids else timeline.number
        self.memory = MemoryScheduler(self._changed, timeline.now, lambda: f"object-{new_id()}")
        self.processes = {}
        self.room = Room(timeline)
        self._unsent = {}

    def create(self, backend, request):
        timeline, job = self._timeline, self._world.server.jobs_by_uid[request.job.uid]
        self._world.referee.creating(job, request, backend)
        run, ranks = Run(job, request), [None] if self.one_object else list(range(request.spec.nodes))
        run.hangs = bool(run.spec.keys() & {"hangTimeout", "timeLimit"}) and timeline.fault("hang")
        run.stuck = bool(self._world.volume(job)) and timeline.fault("same-step")
        run.left_out = self.room.draw_left_out(ranks)
        if Allocation.asked_in(request).memory != Allocation.first(run.spec).memory and timeline.fault("too-large"):
            job.intents[run.key[:2]].refusal = "fatal"
            return Reply("fatal", "it asks for more memory than a rank may have")
        # Every fault strikes at one rank. Those before it are made.
        made = timeline.random.randrange(1, len(ranks)) if ranks[1:] and timeline.fault("partial-create") else 0
        faults = ("temporary-refusal", "fatal-refusal", "lost-create", "late-create")
        fault = next(filter(timeline.fault, faults), None)
        objects = [self._land(run, rank) for rank in (ranks[:made] if fault else ranks)]
        if fault is None:
            return Reply("created", objects=objects)
        if fault.endswith("refusal"):
            result = job.intents[run.key[:2]].refusal = fault.removesuffix("-refusal")
            return Reply(result, "the scheduler says no", objects)
        if fault == "late-create":
            delay = timeline.between(0.5, 1500)
            for rank in ranks[made:]:
                timeline.after(delay + timeline.between(0.001, 5), self._land, run, rank)
        return Reply("no-answer", "timed out", objects)

    def act(self, backend, verb, ref, target, stored):
        entry = self.memory.entries.get(target.uid)
        if entry is None:
            return
        require(entry.request and entry.job == ref, "P8", f"{verb} of {target.name}, which is not the job's own")
        process, referee = self.processes[target.uid], self._world.referee
        right = process.run.destination.backend is backend and target.name == entry.state.name
        require(right, "P8", f"{verb} of {target.name} went to {backend}, and hit {entry.state.name}")
        if verb == "open":
            referee.opening(process, stored)
        elif verb == "lift":
            referee.lifting(process)
        elif verb == "delete":
            referee.deleting(process)
        else:
            referee.discarding(verb, process)
        if verb in ("stop", "delete"):
            getattr(process, verb)()
        else:
            finished(getattr(self.memory, verb)(ref, target))
            process.proceed()

    def add_foreign(self, job, name):
        foreign = self.memory.create_foreign(job.ref, name)
        # Copied from one of ours, it may have our gate and our finalizer.
        self.memory.change(foreign.uid, gated=True, retained=self._timeline.chance(0.5))
        if self._timeline.chance(0.5):
            self._timeline.after(self._timeline.between(1, 600), self.memory.remove, foreign.uid)

    def delete_if_empty(self, node):
        entries = self.memory.entries.values()
        if node in self.nodes.present and not any(e.state.alive and node in e.state.nodes for e in entries):
            self.nodes.delete(node)
            for job in self._world.server.jobs.values():
                self._changed(job.ref.key)

    def _land(self, run, rank, *, original=True):
        timeline, made = self._timeline, self.memory.create_rank(run.request, rank)
        process = self.processes[made.uid] = Process(self._world, run, made.uid)
        if timeline.fault("admin-hold"):
            timeline.after(timeline.between(0.001, 0.3), process.hold)
        if original and not self.one_object and timeline.fault("recreated-object"):
            timeline.after(timeline.between(0.01, 60), self._remake, process, rank)
        elif not self.one_object and timeline.fault("vanished-object"):
            timeline.after(timeline.between(0.01, 60), process.vanish)
        elif timeline.fault("stopped-by-a-person"):
            timeline.after(timeline.between(1, 100), process.stop_from_outside)
        if not run.job.exists:
            process.collect()
        return made

    def _remake(self, process, rank):
        """Someone removes an object and makes it again, with the same name and labels."""
        if process.present:
            process.vanish()
            self._land(process.run, rank, original=False)

    def _changed(self, key):
        if not self._unsent:
            self._timeline.after(0, self._send)
        self._unsent[key] = None

    def _send(self):
        keys, self._unsent = self._unsent, {}
        for key in keys:
            for backend in (backend for backend in self._world.backends if backend.scheduler is self):
                backend.announce(key)
