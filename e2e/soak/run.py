"""Keeps jobs running while it injects faults. The seed fixes the faults and pauses, but not the cluster's timing."""

import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

from dispatch_operator.api.names import JOB_LABEL
from dispatch_sandbox.slurm.configuration import NODES as SLURM_NODES
from harness.forbidden import while_starting
from harness.jobs import holds
from harness.room import Room
from harness.waiting import until
from soak.lost_time import ticks
from soak.verdict import Case, entries
from soak.workload import POOL_LABEL, Workload

ACTIVE_JOBS = 6
MAX_PAUSE_SECONDS = 4
WEIGHTS = {
    "pod deletion": 3,
    "eviction": 3,
    "partition": 2,
    "operator SIGKILL": 3,
    "API server restart": 0.7,
    "full cluster": 1,
    "full quota": 1,
    "memory kill and hang": 0.5,
    "storage eviction": 0.5,
    "GPU faults": 0.5,
    "pool withdrawn": 1,
}
SLURM_WEIGHTS = {"Slurm preemption": 1, "Slurm partition": 0.5}


class Soak:
    """The first node is never cut off. Jobs named calm-* run there, and their pods are left alone."""

    def __init__(self, space, operator, seed, most_steps=30, site=None):
        """With a Slurm `site`, the sandbox must have PyTorch and S3 too."""
        self.space, self.kube, self.operator, self._site = space, space.kube, operator, site
        self._cut_off = set()
        self.faults, self._weights = Counter(), WEIGHTS | (SLURM_WEIGHTS if site else {})
        self._fault_random, self._job_random = random.Random(seed), random.Random(seed + 1)
        self._workload = Workload(space, self._job_random, most_steps, site and site.backend(space))
        self._jobs, self._specs, self._statuses = {}, {}, defaultdict(list)
        self._due_causes = {}
        self._room = Room(self.kube)
        self._lasting = {}
        """For each node, pool or limit that has a fault: when that ends, and how to end it."""
        for pool in self._workload.pools:
            self._label(pool, pool)

    def schedule(self, count):
        """The faults to inject, with every kind at least once."""
        kinds, weights = zip(*self._weights.items(), strict=True)
        return [*kinds, *self._fault_random.choices(kinds, weights, k=max(0, count - len(kinds)))]

    def inject(self, fault):
        self._heal_and_top_up()
        time.sleep(self._fault_random.uniform(0, MAX_PAUSE_SECONDS))
        match fault:
            case "pod deletion":
                grace = self._fault_random.choice((0, 1, 5))
                self._disrupt_a_pod(lambda path: self.kube.request("DELETE", path, gracePeriodSeconds=grace))
            case "eviction":
                self._disrupt_a_pod(self._evict)
            case "partition":
                self._partition(self.kube.sandbox.nodes[1:])
            case "operator SIGKILL":
                self.operator.restart()
            case "API server restart":
                with while_starting(self.kube.sandbox):
                    self.kube.sandbox.restart_api_server()
            case "full cluster":
                self._fill_cluster()
            case "full quota":
                self.space.set_quota(len(self.kube.items(f"{self.space.core}/pods", fieldSelector=_UNFINISHED)) + 1)
                self._end_later("quota", partial(self.space.set_quota, 999))
                self._apply("plain", nodes=2)
            case "memory kill and hang":
                limits = {"resources": {"memory": "32Mi"}, "hangTimeout": "20s"}
                self._apply("calm", "memory-kill", due=["out-of-memory", "none"], nodes=1, **limits)
            case "storage eviction":
                self._apply("calm", "full-disk", due=["unknown", "none"], nodes=1)
            case "GPU faults":
                self._apply("calm", "gpu-faults", due=["non-zero-exit", "non-zero-exit", "none"], nodes=1)
                self._apply("moving", "gpu-faults", nodes=1)
            case "pool withdrawn":
                self._withdraw(self._fault_random.choice(list(self._workload.pools)))
            case "Slurm preemption":
                self._site.run("sbatch", "-purgent", "-N2", "--exclusive", "--chdir=/", "-o/dev/null", "--wrap=true")
            case "Slurm partition":
                self._partition(SLURM_NODES)
        self.faults[fault] += 1

    def cases(self):
        """Ends the faults, and gives each job time to settle."""
        self._note_cut_off_jobs()
        for _, end in self._lasting.values():
            end()
        self._room.set(2 * len(self._jobs), 0)  # Or the gangs that are left would run one by one.
        # A job that never settles is reported later, by `broken_promises`.
        with suppress(AssertionError):
            until(lambda: not self._unsettled(), "every job to settle", timeout=600)
        self._room.remove()
        for pool in self._workload.pools:
            self._label(pool, None)
        cases = {name: self._case(job) for name, job in self._jobs.items()}
        with suppress(AssertionError):
            until(lambda: not any(cases[name].expires for name in self._listed()), "the jobs with a ttl to go")
        for name in cases.keys() - self._listed().keys():
            cases[name].gone = True
        return cases

    def _listed(self):
        return {job["metadata"]["name"]: job for job in self.kube.items(self.space.jobs)}

    def _case(self, job):
        journal, times = (self.space.shared / f"{job.name}.{kind}" for kind in ("journal", "ticks"))
        pools = self._workload.pools
        return Case(
            spec=self._specs[job.name],
            journal=entries(journal.read_text()),
            ticks=ticks(times.read_text()),
            statuses=self._statuses[job.name],
            warnings=[event["message"] for event in job.events(type="Warning")],
            due_causes=self._due_causes[job.name],
            cut_off=job.name in self._cut_off,
            nodes={"start": pools["spot"], "on-demand": pools["on-demand"], "campus": SLURM_NODES},
        )

    def _heal_and_top_up(self):
        self._note_cut_off_jobs()
        for what, (due, end) in list(self._lasting.items()):
            if time.monotonic() > due:
                end()
                del self._lasting[what]
        running = [name for name in self._unsettled() if "outcome" not in self._statuses[name][-1]]
        for _ in range(ACTIVE_JOBS - len(running)):
            if len(self._jobs) % ACTIVE_JOBS == 0:
                self._apply("calm", due=["none"])
            else:
                kind = self._job_random.choice(("plain", "moving"))
                self._apply(kind, self._job_random.choice(("", "", "", "failure")))

    def _note_cut_off_jobs(self):
        for pod in self.kube.items(f"{self.space.core}/pods"):
            if pod["spec"].get("nodeName") in self._lasting:
                self._cut_off.add(pod["metadata"]["labels"][JOB_LABEL])
        if self._lasting.keys() & SLURM_NODES:
            latest = {name: seen[-1] for name, seen in self._statuses.items()}
            self._cut_off |= {name for name, one in latest.items() if _on_slurm(one) and not holds(one, "Settled")}

    def _end_later(self, what, end):
        self._lasting[what] = time.monotonic() + self._fault_random.uniform(5, 30), end

    def _unsettled(self):
        """Also lets a ttl run out, once its job's last status has been seen."""
        for name, job in self._listed().items():
            if job["status"] not in self._statuses[name][-1:]:
                self._statuses[name].append({"phase": None} | job["status"])
            if job["spec"].get("ttlAfterFinished") == "1h" and _settled_and_announced(job["status"]):
                self._jobs[name].patch(ttlAfterFinished="1s")
        return [name for name, seen in self._statuses.items() if not _settled_and_announced(seen[-1])]

    def _apply(self, kind, befalls="", due=None, **fields):
        job, spec = self._workload.submit(kind, befalls, **fields)
        self._jobs[job.name], self._specs[job.name], self._due_causes[job.name] = job, spec, due

    def _label(self, pool, value):
        for node in self._workload.pools[pool]:
            self.kube.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": {POOL_LABEL: value}}})

    def _withdraw(self, pool):
        """As a provider takes back its nodes: their pods are evicted, and for a while no other gets one."""
        self._label(pool, None)
        self._end_later(pool, partial(self._label, pool, pool))
        for pod in self.kube.items(f"{self.space.core}/pods", fieldSelector=_UNFINISHED):
            if pod["spec"].get("nodeSelector") == {POOL_LABEL: pool}:
                self._evict(f"{self.space.core}/pods/{pod['metadata']['name']}")

    def _fill_cluster(self):
        """Two gangs of two ranks find room for one rank, and later for three."""
        self._room.set(1, 0)
        self._end_later("room", partial(self._room.set, 3, 0))
        for _ in range(2):
            self._apply("plain", nodes=2, resources=self._room.resources, gang={"timeout": "2s"})

    def _disrupt_a_pod(self, disrupt):
        def disrupted():
            self._heal_and_top_up()
            pods = self.kube.items(f"{self.space.core}/pods", fieldSelector=_UNFINISHED)
            names = [pod["metadata"]["name"] for pod in pods if _may_disrupt(pod["metadata"])]
            return names and disrupt(f"{self.space.core}/pods/{self._job_random.choice(names)}").ok

        until(disrupted, "a pod to disrupt")

    def _evict(self, path):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": path.rpartition("/")[2]}}
        return self.kube.request("POST", f"{path}/eviction", eviction)

    def _partition(self, nodes):
        def connected():
            self._heal_and_top_up()
            return [node for node in nodes if node not in self._lasting]

        node = self._job_random.choice(until(connected, "a node to cut off"))
        self.kube.sandbox.partition(node)
        self._end_later(node, partial(self.kube.sandbox.heal, node))


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def _may_disrupt(metadata):
    return "deletionTimestamp" not in metadata and not metadata["labels"][JOB_LABEL].startswith("calm")


def _on_slurm(status):
    return status.get("backend", "pods") != "pods"


def _settled_and_announced(status):
    return holds(status, "Settled") and all("announcedAt" in one for one in status.get("escalations", ()))
