"""Tells one batch's story, on a clock that the test moves. Every step ends with the operator at rest."""

from batch.processes import BatchProcess, JobProcess, backend
from batch.scheduler import Scheduler, tasks_in
from batch.server import BATCHES, JOBS, Server
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.units import span
from dispatch_operator.kube.api import ApiError
from simulation.timeline import START

NAME = "b"


def sweep(count, size=1, *rules, template=None, **fields):
    """Unshuffled, so that a story can tell which tasks a job has."""
    template = {"backend": "lab", "image": "busybox", "policy": {"rules": list(rules)}} | (template or {})
    spec = {"template": template, "sweep": {"command": ["work"], "count": count}, "groupSize": size, "shuffle": False}
    return {key: value for key, value in (spec | fields).items() if value is not None}


class World:
    def __init__(self, *more_backends):
        self.now, self.server, self.alerts = START, Server(), []
        self.backends = [backend("lab"), *more_backends]
        self.scheduler = Scheduler(lambda key: self.job_process.wake(key), lambda: self.now)
        self.job_process = JobProcess(self, self.server.handle)
        self.batch_process = BatchProcess(self, self.wire)
        self.refusals = []
        """The API server's status for each of the next creates of a job; None lets one through."""
        self.created = []
        """The name and the tasks of each job."""
        self.server.watchers.append(self._note_creation)
        self._answers = 0

    @property
    def jobs(self):
        return self.server.objects[JOBS]

    @property
    def status(self):
        return self.server.objects[BATCHES][NAME].get("status", {})

    @property
    def record(self):
        return BatchStatus.model_validate(self.status)

    @property
    def counts(self):
        return {name: count for name, count in self.record.tasks if count and name != "total"}

    @property
    def calling(self):
        return [escalation.id for escalation in self.record.escalations if escalation.open]

    @property
    def running(self):
        return [entry.job.name for entry in self.scheduler.running()]

    @property
    def asked(self):
        return [(name, (time - START).total_seconds()) for name, time in self.scheduler.asked]

    def events(self, reason):
        return [event["message"] for event in self.server.events.values() if event["reason"] == reason]

    def wire(self, method, path, body):
        if method == "POST" and path.endswith(JOBS) and self.refusals and (status := self.refusals.pop(0)):
            raise ApiError(status, "the server said no")
        return self.server.handle(method, path, body)

    def set_backends(self, *backends):
        self.backends = backends
        for process in self.job_process, self.batch_process:
            process.read_backends()

    def apply(self, spec):
        self.server.create(BATCHES, {"metadata": {"name": NAME}, "spec": spec})
        return self.settle()

    def edit(self, **fields):
        self.server.patch(BATCHES, NAME, {"spec": fields})
        return self.settle()

    def answer(self, action, target=None):
        self._answers += 1
        earlier = self.server.objects[BATCHES][NAME]["spec"].get("answers", [])
        answer = {"id": f"a{self._answers}", "action": action} | ({"target": target} if target else {})
        return self.edit(answers=[*earlier, answer])

    def delete(self, job, force=False):
        self.server.delete(JOBS, job, force)
        return self.settle()

    def restart(self):
        self.batch_process.stop()
        self.batch_process = BatchProcess(self, self.wire)
        return self.settle()

    def end(self, job=None, failing=(), cause="none", after=None):
        """Ends that job, or all that are running."""
        for entry in self.scheduler.running(job):
            self.scheduler.run(entry, failing.__contains__, cause, after)
        return self.settle()

    def finish(self, failing=(), cause="none", after=None):
        while self.running:
            self.end(None, failing, cause, after)
        return self

    def wait(self, duration):
        end = self.now + span(duration)
        while (due := self.next_deadline()) and due <= end:
            self.now = due
            self.settle()
        self.now = end
        return self

    def next_deadline(self):
        return min([*self.job_process.due.values(), *self.batch_process.due.values()], default=None)

    def settle(self):
        for _ in range(20_000):
            # Jobs first: the batch then sees several of their writes at once, as it does under load.
            for process in self.job_process, self.batch_process:
                process.catch_up()
                if keys := process.ready():
                    for key in keys:
                        process.look(key)
                    break
            else:
                if not self.scheduler.fill():
                    return self
        raise AssertionError("the operator does not come to rest")

    def _note_creation(self, kind, old, new):
        if kind == JOBS and old is None:
            self.created.append((new["metadata"]["name"], tasks_in(new["spec"]["command"])))


def started(*arguments, replies=(), refusals=(), **fields):
    world = World()
    world.scheduler.replies, world.refusals = list(replies), list(refusals)
    return world.apply(sweep(*arguments, **fields))
