"""A scheduler whose objects stand in for the task script: they run what their command lists, and report."""

import itertools
import re
from collections import Counter, defaultdict

from dispatch_adapters.memory import MemoryScheduler
from dispatch_operator.core.port import Reply


def tasks_in(command):
    return list(map(int, re.findall(r"^t (\d+) ", command[-1], re.MULTILINE)))


class Scheduler(MemoryScheduler):
    def __init__(self, wake, clock):
        uids = (f"object-{number}" for number in itertools.count())
        super().__init__(wake, clock, lambda: next(uids))
        self.replies = []
        """How the next creates end."""
        self.asked = []
        """The job and the time of each create."""
        self.runs = Counter()
        self.causes = defaultdict(lambda: defaultdict(set))
        """By a job's UID and then by epoch, what its objects ended with."""
        self.on_start = lambda entry: None
        self.room = None
        """How many ranks can have a node at once, if that is limited."""

    async def create(self, request):
        self.asked.append((request.job.name, self._clock()))
        result = self.replies.pop(0) if self.replies else "created"
        return await super().create(request) if result == "created" else Reply(result, "the queue said no")

    async def open(self, job, target):
        await super().open(job, target)
        if target.uid in self.entries and self.room is None:
            self._start(target.uid)

    async def lift(self, job, target):
        await super().lift(job, target)
        if target.uid in self.entries and self.entries[target.uid].state.alive:
            self._start(target.uid)

    def fill(self):
        """Gives out the free nodes rank by rank, so that rival jobs each get a part. Says whether any was given."""
        wanting = [entry.state for entry in self.entries.values() if entry.state.alive and not entry.state.gated]
        waiting = sorted((state for state in wanting if not state.nodes), key=lambda state: state.rank)
        lucky = waiting[: self.room - len(wanting) + len(waiting)] if self.room else ()
        for state in lucky:
            self._start(state.uid)
        return bool(lucky)

    def together(self, entry):
        """The ranks of a gang run and end as one."""
        return [e for e in self.entries.values() if e.request is entry.request] if entry.request.spec.gang else [entry]

    async def release(self, job, target):
        await super().release(job, target)
        if target.uid in self.entries and not self.entries[target.uid].state.alive:
            self.remove(target.uid)

    def running(self, job=None):
        started = (entry for entry in self.entries.values() if entry.state.alive and entry.state.started_at)
        return [entry for entry in started if job in (None, entry.job.name) and entry is self.together(entry)[0]]

    def run(self, entry, fails, cause="none", after=None):
        """With a cause, the object is lost after that many of its tasks. A lost node takes the report with it."""
        request, rank = entry.request, entry.state.rank
        tasks = tasks_in(request.spec.command)
        tasks = tasks[rank : rank + 1] if request.spec.array else tasks
        earlier = request.reports[rank] if request.reports else ""
        letters = [letter if letter in "SF" else "." for letter in earlier.ljust(len(tasks), ".")]
        left = [position for position, letter in enumerate(letters) if letter == "."][:after]
        self.runs.update(tasks[position] for position in left)
        for position in left:
            letters[position] = "F" if fails(tasks[position]) else "S"
        self.causes[entry.job.uid][request.epoch].add(cause)
        for uid in [peer.state.uid for peer in self.together(entry)]:
            if cause != "node-lost":
                self.change(uid, reports=("".join(letters),))
            self.finish(uid, cause, 0 if cause == "none" else None)

    def _start(self, uid):
        self.start(uid, "node")
        if not (entry := self.entries[uid]).state.at_barrier:
            self.on_start(entry)
