"""The API server's part: jobs with versions and finalizers, conditional writes, and Events."""

from dataclasses import dataclass, field, replace

from dispatch_adapters.memory import MemoryProfile
from dispatch_operator.api.plan import Address
from dispatch_operator.controller.ports import StaleError, Stored
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.plan.site import Site

NAMESPACE = "team"


@dataclass
class Life:
    """All that is true of one job UID. It outlasts the job's deletion."""

    spec: dict
    offer: list
    stored: Stored = None
    exists: bool = True
    answers: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)
    """What was sent to the scheduler, by submission and attempt."""
    runs: dict = field(default_factory=dict)
    """By submission, attempt and native rerun."""
    chosen: list = field(default_factory=list)
    """The runs that were meant to run, in order."""
    intents: set = field(default_factory=set)
    holds: set = field(default_factory=set)
    """The epochs after which the job was held."""
    acts: dict = field(default_factory=dict)
    """How often each rule has had the job run again."""
    events: set = field(default_factory=set)
    deliveries: set = field(default_factory=set)

    @property
    def ref(self):
        return self.stored.subject.ref

    @property
    def status(self):
        return self.stored.status


class Server:
    def __init__(self, world):
        self._world = world
        self.jobs = {}
        self.lives = {}
        self.sites = {}
        self.version = 0

    def apply(self, name, spec, settings):
        address = Address(name=spec["backend"], adapter="memory", outside=settings.outside)
        self.sites[address.name] = Site(address, MemoryProfile(settings))
        shared = spec.get("checkpoint", {}).get("mode") == "shared"
        life, uid = Life(spec, [] if shared else settings.offer), f"job-{self._world.timeline.number()}"
        metadata = {"namespace": NAMESPACE, "name": name, "uid": uid, "generation": 1}
        self.jobs[name] = self.lives[uid] = life
        self._world.timeline.note("person", "applies", name, uid, spec, settings.document())
        self._store(life, Job.from_document({"metadata": metadata, "spec": spec}), {"observedGeneration": -1})
        return life

    def edit(self, life, **fields):
        if life.exists:
            job = life.stored.subject
            self._store(life, replace(job, generation=job.generation + 1, **fields), life.status)

    def get(self, name):
        return self.version, self.jobs[name].stored if name in self.jobs else None

    def write_status(self, stored, status):
        life = self._unchanged(stored)
        self._world.referee.writing(life, status)
        self._store(life, life.stored.subject, status)
        return life.stored

    def protect(self, stored, wanted):
        life = self._unchanged(stored)
        if not wanted:
            self._world.referee.unprotecting(life)
        self._store(life, replace(life.stored.subject, protected=wanted), life.status)

    def _unchanged(self, stored):
        life = self.lives[stored.subject.ref.uid]
        if life.exists and self._world.timeline.fault("write-conflict"):
            self._store(life, life.stored.subject, life.status)
        if not life.exists or life.stored.version != stored.version:
            raise StaleError
        return life

    def _store(self, life, job, status):
        self.version += 1
        life.stored = Stored(job, status, str(self.version))
        if job.deleting and not job.protected:
            life.exists = False
            del self.jobs[job.ref.name]
            self._world.deleted(life)
        for operator in self._world.operators:
            operator.job_events.send(job.ref.name, *self.get(job.ref.name))
