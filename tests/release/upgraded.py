"""Today's operator, started on what a release left on the API server and on the scheduler."""

from copy import deepcopy
from pathlib import Path

import yaml

from batch.scheduler import Scheduler
from batch.server import BATCHES, JOBS
from batch.world import World
from dispatch_adapters import kubeflow
from dispatch_adapters.memory.scheduler import Entry
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.core.port import End, JobRef, Object, Request

PLURALS = {"DispatchJob": JOBS, "DispatchBatch": BATCHES}
RUNTIME = yaml.safe_load((Path(__file__).parents[2] / "runtimes" / "dispatch-torch.yaml").read_text())
RUNTIME["metadata"] |= {"uid": "runtime", "resourceVersion": "1"}


def holds(resource, condition):
    return any((c["type"], c["status"]) == (condition, "True") for c in resource["status"]["conditions"])


class SeededScheduler(Scheduler):
    """Starts with the objects that the records name. A Kubeflow job among them makes its ranks and ends with them."""

    def __init__(self, wake, clock):
        super().__init__(wake, clock)
        self.requests = []

    async def create(self, request):
        self.requests.append(request)
        return await super().create(request)

    def seed(self, job, ranks):
        status = job["status"]
        for submission in status.get("submissions", ()):
            for attempt in submission["attempts"]:
                if not attempt.get("cleared"):
                    self._seed_attempt(job, submission["number"], attempt, ranks)

    def start(self, uid, node):
        entry = self.entries[uid]
        if not entry.state.delegates:
            super().start(uid, node)
        elif not self._ranks_of(entry):
            for rank in range(entry.request.spec.nodes):
                self.create_rank(entry.request, rank)

    def finish(self, uid, cause, exit_code=None):
        super().finish(uid, cause, exit_code)
        for entry in self.entries.values():
            ranks = self._ranks_of(entry) if entry.state.delegates and entry.state.alive else ()
            if ranks and all(rank.end and rank.end.cause == "none" for rank in ranks):
                super().finish(entry.state.uid, "none")

    def _ranks_of(self, parent):
        return [e.state for e in self.entries.values() if e.request is parent.request and e is not parent]

    def _seed_attempt(self, job, submission, attempt, ranks):
        metadata, status, place = job["metadata"], job["status"], (submission, attempt["number"])
        ref = JobRef(metadata["namespace"], metadata["name"], metadata["uid"])
        resolved = Resolved.model_validate(status["plan"]["resolved"])
        request = Request(ref, JobSpec.model_validate(job["spec"]), resolved, *place, attempt["epoch"])
        runs = [e for e in status.get("executions", ()) if (e["submission"], e["attempt"]) == place]
        *earlier, execution = runs or [{}]
        loss = execution.get("provisional", execution)
        digested = [{"name": f"rank-{rank}", "uid": uid, "rank": rank} for rank, uid in enumerate(ranks)]
        objects = [*attempt.get("objects", ()), *(digested if "digest" in attempt else ())]
        on_kubeflow = resolved.backend.adapter == "kubeflow"
        for recorded in objects:
            uid, rank = recorded["uid"], recorded.get("rank")
            parent = on_kubeflow and rank is None
            # Kubeflow's pods are opened after their parent, and the record shows that only once they have started.
            gated = ("startedAt" if on_kubeflow and not parent else "openedAt") not in execution
            reruns = tuple(End(run["cause"], exit_code=run.get("exitCode")) for run in earlier)
            state = Object(recorded["name"], uid, *place, rank, parent, gated, reruns=reruns, retained=True)
            self._add(Entry(ref, state, request))
        for recorded in objects:
            uid, state = recorded["uid"], self.entries[recorded["uid"]].state
            if not state.gated:
                self.start(uid, "node")
            if loss.get("cause") == "none" or ("exitCode" in loss and state.name == loss["object"]):
                self.finish(uid, loss["cause"], loss["exitCode"])


class Upgraded(World):
    def __init__(self, snapshot):
        super().__init__()
        self.now, self._kind, self._name = snapshot.at, PLURALS[snapshot.resource["kind"]], snapshot.name
        self.scheduler = SeededScheduler(lambda key: self.job_process.wake(key), lambda: self.now)
        self._offer("clustertrainingruntimes", RUNTIME)
        for resource in deepcopy([*snapshot.beside, snapshot.resource]):
            if resource["kind"] == "DispatchBackend":
                self._offer("dispatchbackends", resource)
                continue
            # Unlike `create`, this keeps its UID and its generation.
            self.server._store(PLURALS[resource["kind"]], None, resource)
            if resource["kind"] == "DispatchJob":
                self.scheduler.seed(resource, snapshot.ranks)
        self.settle()

    @property
    def resource(self):
        return self.server.objects[self._kind][self._name]

    @property
    def status(self):
        return self.resource["status"]

    @property
    def requests(self):
        """What the scheduler was asked to create for this job."""
        return [request for request in self.scheduler.requests if request.job.name == self._name]

    def edit(self, **fields):
        self.server.patch(self._kind, self._name, {"spec": fields})
        return self.settle()

    def answer(self, action, target=None):
        earlier = self.resource["spec"].get("answers", [])
        answer = {"id": f"new-{len(earlier)}", "action": action} | ({"target": target} if target else {})
        return self.edit(answers=[*earlier, answer])

    def run_until(self, condition):
        """Everything that runs succeeds, a person gives what is asked for, and otherwise time passes."""
        for _ in range(100):
            if condition():
                return self
            if self.running:
                self.end()
            elif not self._help():
                due = self.next_deadline()
                assert due, f"it waits for nothing: {self.status['message']}"
                self.now = due
                self.settle()
        raise AssertionError(f"it does not end: {self.status['message']}")

    def run_to_the_end(self):
        return self.run_until(lambda: holds(self.resource, "Settled"))

    def _help(self):
        status, spec = self.status, self.resource["spec"]
        if "refusal" in status and "DISPATCH_MINE" in status["message"]:
            mended = {"env": None}
            return self.edit(**({"template": mended} if "template" in spec else mended))
        if spec.get("planOnly"):
            return self.edit(planOnly=None)
        if "hold" in status:
            return self.answer("release", status["hold"]["instance"])
        if "stoppedBy" in status:
            return self.answer("resume")
        for escalation in status.get("escalations", ()):
            if not escalation.keys() & {"ackedAt", "overtakenAt"}:
                if escalation["id"].startswith("jobs:held"):
                    return self.answer("release", escalation["id"])
                if escalation["id"].startswith(("all-unknown:", "unmatched:")):
                    return self.answer("abandon", escalation["id"])
        return None

    def _offer(self, plural, document):
        for process in self.job_process, self.batch_process:
            for watch in {*process.cluster.caches, *kubeflow.ADAPTER.planning_watches}:
                if watch.resource.plural == plural:
                    process.cluster.cache(watch).put(document)
