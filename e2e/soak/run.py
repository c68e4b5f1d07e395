"""Keeps jobs running while it injects faults. The seed fixes the faults and pauses, but not the cluster's timing."""

import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

from dispatch_operator.api.names import JOB_LABEL
from harness.forbidden import while_starting
from harness.jobs import holds, resubmit, unique
from harness.room import Room
from harness.waiting import until
from soak.lost_time import ticks
from soak.verdict import Case, entries

RANK = (Path(__file__).parent / "rank.sh").read_text()
ACTIVE_JOBS = 6
MAX_PAUSE_SECONDS = 4
LOSSES = ("preempted", "node-lost", "unknown", "launch-failed", "out-of-memory")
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
}


class Soak:
    """The first node is never cut off. Jobs named calm-* run there, and their pods are left alone."""

    def __init__(self, space, operator, seed, most_steps=30):
        self.space, self.kube, self.operator = space, space.kube, operator
        self._most_steps, self._cut_off = most_steps, set()
        self.faults = Counter()
        self._fault_random, self._job_random = random.Random(seed), random.Random(seed + 1)
        self._jobs, self._statuses = {}, defaultdict(list)
        self._due_causes = {}
        self._room = Room(self.kube)
        self._lasting = {}
        """For each node or limit that has a fault: when that ends, and how to end it."""

    def schedule(self, count):
        """The faults to inject, with every kind at least once."""
        return [
            *WEIGHTS,
            *self._fault_random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=max(0, count - len(WEIGHTS))),
        ]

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
                self._partition()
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
                self._apply(nodes=2)
            case "memory kill and hang":
                limits = {"resources": {"memory": "32Mi"}, "hangTimeout": "20s"}
                self._apply(befalls="memory-kill", due=["out-of-memory", "none"], nodes=1, **limits)
            case "storage eviction":
                self._apply(befalls="full-disk", due=["unknown", "none"], nodes=1)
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
        return {name: self._case(job) for name, job in self._jobs.items()}

    def _case(self, job):
        journal, times = (self.space.shared / f"{job.name}.{kind}" for kind in ("journal", "ticks"))
        return Case(
            spec=self.kube.get(job.path)["spec"],
            journal=entries(journal.read_text() if journal.exists() else ""),
            ticks=ticks(times.read_text() if times.exists() else ""),
            statuses=self._statuses[job.name],
            warnings=[event["message"] for event in job.events(type="Warning")],
            due_causes=self._due_causes[job.name],
            cut_off=job.name in self._cut_off,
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
                self._apply(due=["none"])
            else:
                self._apply(befalls=self._job_random.choice(("", "", "", "failure")))

    def _note_cut_off_jobs(self):
        for pod in self.kube.items(f"{self.space.core}/pods"):
            if pod["spec"].get("nodeName") in self._lasting:
                self._cut_off.add(pod["metadata"]["labels"][JOB_LABEL])

    def _end_later(self, what, end):
        self._lasting[what] = time.monotonic() + self._fault_random.uniform(5, 30), end

    def _unsettled(self):
        for job in self.kube.items(self.space.jobs):
            if job["status"] not in self._statuses[job["metadata"]["name"]][-1:]:
                self._statuses[job["metadata"]["name"]].append({"phase": None} | job["status"])
        return [name for name, seen in self._statuses.items() if not _settled_and_announced(seen[-1])]

    def _apply(self, befalls="", due=None, **spec):
        """`befalls` is what happens at the second step. A job whose causes are `due` is calm."""
        rng = self._job_random
        rules = [
            resubmit(*LOSSES, budget=rng.randint(1, 4)),
            {"causes": ["non-zero-exit"], "exitCodes": [75], "action": "restart", "budget": 1},
        ]
        steps, save_every = rng.randint(3, self._most_steps), rng.choice((1, 5, self._most_steps // 2))
        manifest = self.space.manifest(
            ["sh", "-c", RANK],
            unique("calm" if due else "job"),
            env={"STEPS": str(steps), "SAVE_EVERY": str(save_every), "BEFALLS": befalls},
            node=self.kube.sandbox.nodes[0] if due else None,
            nodeLostAfter="10m" if due else "2s",
            checkpoint={"volume": "shared"},
            rules=rules,
            submit={"firstWait": "1s", "maxWait": "5s", "maxRetries": 100},
            unresolvedAge="20s",
            **{"nodes": rng.choice((1, 2))} | spec,
        )
        pod = manifest["spec"]["pod"]["spec"]
        pod["volumes"].append({"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}})
        pod["containers"][0]["volumeMounts"].append({"name": "scratch", "mountPath": "/scratch"})
        job = self.space.create(manifest)
        self._jobs[job.name], self._due_causes[job.name] = job, due

    def _fill_cluster(self):
        """Two gangs of two ranks find room for one rank, and later for three."""
        self._room.set(1, 0)
        self._end_later("room", partial(self._room.set, 3, 0))
        for _ in range(2):
            self._apply(nodes=2, resources=self._room.resources, gang={"timeout": "2s"})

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

    def _partition(self):
        def connected():
            self._heal_and_top_up()
            return [node for node in self.kube.sandbox.nodes[1:] if node not in self._lasting]

        node = self._job_random.choice(until(connected, "a node to cut off"))
        self.kube.sandbox.partition(node)
        self._end_later(node, partial(self.kube.sandbox.heal, node))


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def _may_disrupt(metadata):
    return "deletionTimestamp" not in metadata and not metadata["labels"][JOB_LABEL].startswith("calm")


def _settled_and_announced(status):
    return holds(status, "Settled") and all("announcedAt" in one for one in status.get("escalations", ()))
