"""Keeps jobs running while it injects faults. The seed fixes the faults and pauses, but not the cluster's timing."""

import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from dispatch_operator.api.names import JOB_LABEL
from harness.jobs import holds, resubmit, unique
from harness.waiting import until
from soak.verdict import Case, entries

RANK = (Path(__file__).parent / "rank.sh").read_text()
ACTIVE_JOBS = 6
MAX_PAUSE_SECONDS = 4
LOSSES = ("preempted", "node-lost", "unknown", "launch-failed")
WEIGHTS = {"pod deletion": 3, "eviction": 3, "partition": 2, "operator SIGKILL": 3, "API server restart": 0.7}


class Soak:
    """The first node is never cut off. Jobs named calm-* run there, and their pods are left alone."""

    def __init__(self, space, operator, seed):
        self.space, self.kube, self.operator = space, space.kube, operator
        self.faults = Counter()
        self._fault_random, self._job_random = random.Random(seed), random.Random(seed + 1)
        self._jobs, self._statuses = {}, defaultdict(list)
        self._heal_at = {}
        """When each node that is cut off is to be healed."""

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
                self._partition(seconds=self._fault_random.uniform(5, 30))
            case "operator SIGKILL":
                self.operator.restart()
            case "API server restart":
                self.kube.sandbox.restart_api_server()
        self.faults[fault] += 1

    def cases(self):
        """Ends the faults, and gives each job time to settle."""
        for node in self._heal_at:
            self.kube.sandbox.heal(node)
        # A job that never settles is reported later, by `broken_promises`.
        with suppress(AssertionError):
            until(lambda: not self._unsettled(), "every job to settle", timeout=240)
        return {name: self._case(job) for name, job in self._jobs.items()}

    def _case(self, job):
        file = self.space.shared / f"{job.name}.journal"
        return Case(
            spec=self.kube.get(job.path)["spec"],
            journal=entries(file.read_text() if file.exists() else ""),
            statuses=self._statuses[job.name],
            warnings=[event["message"] for event in job.events(type="Warning")],
            undisturbed=job.name.startswith("calm"),
        )

    def _heal_and_top_up(self):
        for node, due in list(self._heal_at.items()):
            if time.monotonic() > due:
                self.kube.sandbox.heal(node)
                del self._heal_at[node]
        running = [name for name in self._unsettled() if "outcome" not in self._statuses[name][-1]]
        for _ in range(ACTIVE_JOBS - len(running)):
            self._apply(calm=len(self._jobs) % ACTIVE_JOBS == 0)

    def _unsettled(self):
        for job in self.kube.items(self.space.jobs):
            if job["status"] not in self._statuses[job["metadata"]["name"]][-1:]:
                self._statuses[job["metadata"]["name"]].append({"phase": None} | job["status"])
        return [name for name, seen in self._statuses.items() if not _settled_and_announced(seen[-1])]

    def _apply(self, *, calm):
        rng = self._job_random
        rules = [
            resubmit(*LOSSES, budget=rng.randint(1, 4)),
            {"causes": ["non-zero-exit"], "exitCodes": [75], "action": "restart", "budget": 1},
        ]
        job = self.space.run(
            ["sh", "-c", RANK],
            unique("calm" if calm else "job"),
            env={"STEPS": str(rng.randint(3, 20)), "FAILS_AT_STEP": "0" if calm else rng.choice("0002")},
            nodes=rng.choice((1, 2)),
            node=self.kube.sandbox.nodes[0] if calm else None,
            nodeLostAfter="10m" if calm else "2s",
            checkpoint={"volume": "shared"},
            rules=rules,
            submit={"firstWait": "1s", "maxWait": "5s"},
            unresolvedAge="20s",
        )
        self._jobs[job.name] = job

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

    def _partition(self, seconds):
        def connected():
            self._heal_and_top_up()
            return [node for node in self.kube.sandbox.nodes[1:] if node not in self._heal_at]

        node = self._job_random.choice(until(connected, "a node to cut off"))
        self.kube.sandbox.partition(node)
        self._heal_at[node] = time.monotonic() + seconds


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def _may_disrupt(metadata):
    return "deletionTimestamp" not in metadata and not metadata["labels"][JOB_LABEL].startswith("calm")


def _settled_and_announced(status):
    return holds(status, "Settled") and all("announcedAt" in one for one in status.get("escalations", ()))
