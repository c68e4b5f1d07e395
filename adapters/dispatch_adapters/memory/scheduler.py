"""Keeps one object for each rank. An object changes only when the caller says so, or as `Settings.endings` says."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.backends import Wake
from dispatch_operator.core.identity import fingerprint, job_stem
from dispatch_operator.core.port import (
    TAIL_BYTES,
    BackendError,
    End,
    Found,
    JobKey,
    JobRef,
    Object,
    Reply,
    Reported,
    Request,
    Search,
    Tail,
)


@dataclass
class Entry:
    job: JobRef
    state: Object
    request: Request | None = None
    """None for an object that someone else made."""
    output: str = ""
    written_at: datetime | None = None
    line_times: Sequence[datetime] = ()
    """When each line of `output` was written."""
    last_words: str = ""
    """What it writes when it is stopped."""
    last_step: int | None = None
    """The step that it reports when it is stopped."""
    reported: dict[int, Reported] = field(default_factory=dict)
    """Its progress in each of its runs."""


class MemoryScheduler:
    def __init__(
        self,
        wake: Wake,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        new_uid: Callable[[], str] = lambda: str(uuid.uuid4()),
        endings: Sequence[Cause] = (),
    ) -> None:
        self._wake = wake
        self._clock = clock
        self._new_uid = new_uid
        self._endings = endings
        self._epochs: defaultdict[JobRef, set[int]] = defaultdict(set)
        self.entries: dict[str, Entry] = {}

    async def probe(self) -> None:
        return

    async def create(self, request: Request) -> Reply:
        return Reply("created", objects=[self.create_rank(request, rank) for rank in range(request.spec.nodes)])

    async def find(self, job: JobRef, search: Search) -> Found:
        objects = [
            entry.state
            for entry in self.entries.values()
            if entry.job == job or (entry.job.key == job.key and entry.request is None)
        ]
        present = {fingerprint(found.uid) for found in objects}
        return Found(objects, [entry for entry in search.recorded if entry.fingerprint not in present])

    async def open(self, job: JobRef, target: Object) -> None:
        entry = self.entries.get(target.uid)
        if entry is None or not entry.state.gated or entry.state.held_by:
            return
        self.change(target.uid, gated=False)
        self._run_as_told(entry)

    async def lift(self, job: JobRef, target: Object) -> None:
        if (entry := self.entries.get(target.uid)) and entry.state.at_barrier:
            self.change(target.uid, at_barrier=False, placed_at=entry.state.placed_at and self._clock())
            self._run_as_told(entry)

    async def delete(self, job: JobRef, target: Object) -> None:
        if target.uid in self.entries:
            self.remove(target.uid)

    async def stop(self, job: JobRef, target: Object) -> None:
        if (entry := self.entries.get(target.uid)) and entry.state.alive:
            if entry.last_words and not entry.state.stopping:
                self.write(target.uid, entry.last_words)
            if entry.last_step is not None:
                self.report(target.uid, step=entry.last_step, step_at=self._clock())
            end = entry.state.end or End("unknown", self._clock(), "it was stopped")
            # An object on an unreachable node cannot be stopped, so it stays alive.
            self.change(target.uid, stopping=True, end=end, alive=entry.state.unreachable_since is not None)

    async def release(self, job: JobRef, target: Object) -> None:
        if target.uid in self.entries:
            self.change(target.uid, retained=False)

    async def output(self, job: JobRef, target: Object) -> str:
        return self.entries[target.uid].output if target.uid in self.entries else ""

    async def first_output(self, job: JobRef, target: Object) -> str:
        return await self.output(job, target)

    async def tails(self, job: JobRef, target: Object, run: int, size: int = TAIL_BYTES) -> Sequence[Tail]:
        entry = self.entries.get(target.uid)
        if entry is None or entry.state.unreachable_since or not (entry.state.started_at or entry.output):
            return []
        text = entry.output.encode()[-size:].decode(errors="ignore")
        lines_cut = entry.output.count("\n") - text.count("\n")
        return [Tail(target.rank or 0, text, entry.written_at, entry.line_times[lines_cut:])]

    async def progress(self, job: JobRef, target: Object, run: int, size: int) -> Reported:
        if (entry := self.entries.get(target.uid)) and entry.state.unreachable_since:
            raise BackendError(f"the node of {target.name} is out of reach")
        return entry.reported.get(run, Reported()) if entry else Reported()

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        return list(dict.fromkeys(e.job for e in self.entries.values() if e.state.retained and e.job.key == key))

    def create_rank(self, request: Request, rank: int) -> Object:
        name = f"{job_stem(request.job)}-{request.submission}-{request.attempt}-{rank}"
        made = Object(name, self._new_uid(), request.submission, request.attempt, rank, gated=True, retained=True)
        return self._add(Entry(request.job, replace(made, at_barrier=request.resolved.gang is not None), request))

    def create_foreign(self, job: JobRef, name: str) -> Object:
        return self._add(Entry(job, Object(name, self._new_uid())))

    def place(self, uid: str, node: str) -> None:
        self.change(uid, nodes=(node,), placed_at=self._clock(), waiting=None)

    def start(self, uid: str, node: str) -> None:
        """At a barrier it only gets its node."""
        self.place(uid, node)
        if not self.entries[uid].state.at_barrier:
            self.change(uid, started_at=self._clock(), active_at=self._clock())

    def write(self, uid: str, text: str, at: datetime | None = None) -> None:
        """Adds whole lines to the rank's output."""
        entry, at = self.entries[uid], at or self._clock()
        entry.output += text.removesuffix("\n") + "\n"
        entry.written_at = at
        entry.line_times = [*entry.line_times, *[at] * (entry.output.count("\n") - len(entry.line_times))]

    def report(self, uid: str, **fields: Any) -> None:
        """Sets fields of what the rank has reported in its current run. As on a real scheduler, that wakes nobody."""
        entry = self.entries[uid]
        run = len(entry.state.reruns)
        entry.reported[run] = replace(entry.reported.get(run, Reported()), **fields)

    def publish(self, uid: str, step: int) -> None:
        entry, now = self.entries[uid], self._clock()
        self.report(uid, step=step, step_at=now)
        if (highest := entry.reported[len(entry.state.reruns)].published) is None or step > highest:
            self.report(uid, published=step, published_at=now)

    def finish(self, uid: str, cause: Cause, exit_code: int | None = None) -> None:
        self.change(uid, end=End(cause, self._clock(), exit_code=exit_code), alive=False, deletable=True)

    def change(self, uid: str, **fields: Any) -> None:
        entry = self.entries[uid]
        entry.state = replace(entry.state, **fields)
        self._wake(entry.job.key)

    def remove(self, uid: str) -> None:
        self._wake(self.entries.pop(uid).job.key)

    def _run_as_told(self, entry: Entry) -> None:
        if not (self._endings and entry.request):
            return
        uid, epochs = entry.state.uid, self._epochs[entry.job]
        epochs.add(entry.request.epoch)
        for cause in self._endings[len(epochs) - 1 : len(epochs)]:
            self.start(uid, f"node-{entry.state.rank}")
            if not entry.state.at_barrier:
                self.finish(uid, cause, {"none": 0, "non-zero-exit": 1}.get(cause))

    def _add(self, entry: Entry) -> Object:
        self.entries[entry.state.uid] = entry
        self._wake(entry.job.key)
        return entry.state
