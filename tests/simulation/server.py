"""The API server's part: jobs with versions and finalizers, conditional writes, and Events."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

from dispatch_operator.controller.interfaces import StaleError, Stored
from dispatch_operator.core.job.inputs import Job
from simulation.checks.expiry import check_expiry
from simulation.fallbacks import is_refused
from simulation.referee import Write
from simulation.rules import is_fenced
from simulation.timeline import START

NAMESPACE = "team"


@dataclass
class SimulatedJob:
    """All that is true of one job UID. It outlasts the job's deletion."""

    spec: dict
    destinations: list
    stored: Stored = None
    exists: bool = True
    created: datetime = START
    answers: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)
    """What was sent to the scheduler, by submission and attempt."""
    runs: dict = field(default_factory=dict)
    """By submission, attempt and native rerun."""
    chosen: list = field(default_factory=list)
    """The runs that were meant to run, in order."""
    intents: dict = field(default_factory=dict)
    """The attempts that the record has announced, by submission and attempt."""
    acted_on: defaultdict = field(default_factory=lambda: defaultdict(list))
    """For each rule, the lost runs that it has had run again."""
    silent_nodes: set = field(default_factory=set)
    publishes: list = field(default_factory=list)
    progress_written: datetime | None = None
    """When the reconcile began that last wrote status for its progress alone."""
    events: set = field(default_factory=set)
    deliveries: set = field(default_factory=set)
    later_fields: list = field(default_factory=list)
    """What a later release has added outside the plan."""
    blocking_edit: object = None
    """What a later release has written, if this one may start nothing because of it."""
    understood_since: datetime = START
    versions_not_understood: set = field(default_factory=set)
    held_up_until: datetime = START
    """Until when outages have held it up on backends that it may no longer need."""

    @property
    def ref(self):
        return self.stored.subject.ref

    @property
    def status(self):
        return self.stored.status

    @property
    def rules(self):
        return self.spec["policy"]["rules"]

    @property
    def last_intent(self):
        return next(reversed(self.intents.values()), None)

    @property
    def destination(self):
        return self.last_intent.destination if self.intents else self.destinations[0]

    @property
    def following(self):
        """The next fallback, if there is one."""
        return next(iter(self.destinations[self.destination.number + 1 :]), None)

    @property
    def visited(self):
        return self.destinations[: self.destination.number + 1]

    @property
    def uncleared(self):
        """The places that it has left, and where the record says that it may still have something."""
        moves = self.status.get("moves", ())
        return [there for there, move in zip(self.destinations, moves, strict=False) if not move.get("cleared")]

    @property
    def may_wait_for(self):
        earlier = self.uncleared if "outcome" in self.status or not is_fenced(self.spec) else ()
        return [there.backend for there in (self.destination, *earlier)]

    @property
    def waits_for(self):
        """The backends without which it can neither go on nor settle."""
        if "outcome" in self.status:
            return self.may_wait_for
        unfenced = self.uncleared if "recovery" in self.status and not is_fenced(self.spec) else ()
        return [self.destination.backend, *(there.backend for there in unfenced if there.has_live_execution())]

    @property
    def refused(self):
        return is_refused(self.destinations)

    @property
    def cancelled(self):
        return self.stored.subject.cancel or self.stored.subject.deleting

    @property
    def spec_changed(self):
        return self.status.get("specHash") not in (None, self.stored.subject.spec_hash)

    @property
    def understood(self):
        return self.blocking_edit is None

    @property
    def unreadable(self):
        return not self.understood and self.blocking_edit.original is not None


class Server:
    def __init__(self, world):
        self._world = world
        self.jobs = {}
        self.jobs_by_uid = {}
        self.sites = {}
        self.version = 0

    def apply(self, name, spec, destinations):
        for there in destinations:
            self.sites[there.spec["backend"]] = there.backend.site(there.spec["backend"], there.settings)
        job = SimulatedJob(spec, destinations)
        job.created = self._world.timeline.now().replace(microsecond=0)
        uid = f"job-{self._world.timeline.number()}"
        metadata = {"namespace": NAMESPACE, "name": name, "uid": uid, "generation": 1}
        metadata["creationTimestamp"] = job.created.isoformat()
        self.jobs[name] = self.jobs_by_uid[uid] = job
        self._world.timeline.note(
            "person", "applies", name, uid, spec, *(f"{d.backend}: {d.settings.document()}" for d in destinations)
        )
        self._store(job, Job.from_document({"metadata": metadata, "spec": spec}), {"observedGeneration": -1})
        return job

    def edit(self, job, **fields):
        if job.exists:
            subject = job.stored.subject
            self._store(job, replace(subject, generation=subject.generation + 1, **fields), job.status)

    def get(self, name):
        return self.version, self.jobs[name].stored if name in self.jobs else None

    def replace_status(self, job, status):
        self._store(job, job.stored.subject, status)

    def write_status(self, stored, status, operator, reconcile):
        job = self._unchanged(stored)
        self._world.referee.writing(Write(job, status, operator, reconcile, self._world.timeline.now()))
        self.replace_status(job, status)
        return job.stored

    def protect(self, stored, wanted):
        job = self._unchanged(stored)
        if not wanted:
            self._world.referee.unprotecting(job)
        self._store(job, replace(job.stored.subject, protected=wanted), job.status)

    def expire(self, stored):
        job = self._unchanged(stored)
        check_expiry(self._world, job)
        self.edit(job, deleting=True)

    def _unchanged(self, stored):
        job = self.jobs_by_uid[stored.subject.ref.uid]
        if job.exists and self._world.timeline.fault("write-conflict"):
            self._world.timeline.slow_down()
            self.replace_status(job, job.status)
        if not job.exists or job.stored.version != stored.version:
            raise StaleError
        return job

    def _store(self, job, subject, status):
        self.version += 1
        job.stored = Stored(subject, status, str(self.version))
        if not job.understood:
            job.versions_not_understood.add(job.stored.version)
        if subject.deleting and not subject.protected:
            job.exists = False
            del self.jobs[subject.ref.name]
            self._world.deleted(job)
        for operator in self._world.operators:
            operator.job_events.send(subject.ref.name, *self.get(subject.ref.name))
