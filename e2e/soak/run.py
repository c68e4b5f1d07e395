"""Keeps jobs running, and does them harm. The seed fixes the faults and the pauses; the cluster's timing is its own."""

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
AT_ONCE = 6
LONGEST_PAUSE_SECONDS = 4
LOSSES = ("preempted", "node-lost", "unknown", "launch-failed")
WEIGHTS = {"pod deletion": 3, "eviction": 3, "partition": 2, "operator SIGKILL": 3, "API server restart": 0.7}


class Soak:
    """The first node is never cut off. Jobs named calm-* run there, and their pods are left alone."""

    def __init__(self, space, operator, seed):
        self.space, self.kube, self.operator = space, space.kube, operator
        self.faults = Counter()
        self._dice, self._aim = random.Random(seed), random.Random(seed + 1)
        self._jobs, self._statuses = {}, defaultdict(list)
        self._cut = {}
        """When each node that is cut off is to be healed."""

    def schedule(self, count):
        """Every kind comes at least once."""
        return [*WEIGHTS, *self._dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=max(0, count - len(WEIGHTS)))]

    def inflict(self, fault):
        self._tend()
        time.sleep(self._dice.uniform(0, LONGEST_PAUSE_SECONDS))
        match fault:
            case "pod deletion":
                grace = self._dice.choice((0, 1, 5))
                self._harm_a_pod(lambda path: self.kube.request("DELETE", path, gracePeriodSeconds=grace))
            case "eviction":
                self._harm_a_pod(self._evict)
            case "partition":
                self._partition(seconds=self._dice.uniform(5, 30))
            case "operator SIGKILL":
                self.operator.restart()
            case "API server restart":
                self.kube.sandbox.restart_api_server()
        self.faults[fault] += 1

    def cases(self):
        """Ends the faults, and gives each job time to come to rest."""
        for node in self._cut:
            self.kube.sandbox.heal(node)
        # The verdict names those that never do.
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

    def _tend(self):
        for node, due in list(self._cut.items()):
            if time.monotonic() > due:
                self.kube.sandbox.heal(node)
                del self._cut[node]
        running = [name for name in self._unsettled() if "outcome" not in self._statuses[name][-1]]
        for _ in range(AT_ONCE - len(running)):
            self._apply(calm=len(self._jobs) % AT_ONCE == 0)

    def _unsettled(self):
        for job in self.kube.items(self.space.jobs):
            if job["status"] not in self._statuses[job["metadata"]["name"]][-1:]:
                self._statuses[job["metadata"]["name"]].append({"phase": None} | job["status"])
        return [name for name, seen in self._statuses.items() if not _at_rest(seen[-1])]

    def _apply(self, *, calm):
        aim = self._aim
        rules = [
            resubmit(*LOSSES, budget=aim.randint(1, 4)),
            {"causes": ["non-zero-exit"], "exitCodes": [75], "action": "restart", "budget": 1},
        ]
        job = self.space.run(
            ["sh", "-c", RANK],
            unique("calm" if calm else "job"),
            env={"STEPS": str(aim.randint(3, 20)), "STUMBLES_AT": "0" if calm else aim.choice("0002")},
            nodes=aim.choice((1, 2)),
            node=self.kube.sandbox.nodes[0] if calm else None,
            nodeLostAfter="10m" if calm else "2s",
            checkpoint={"volume": "shared"},
            rules=rules,
            submit={"firstWait": "1s", "maxWait": "5s"},
            unresolvedAge="20s",
        )
        self._jobs[job.name] = job

    def _harm_a_pod(self, harm):
        def harmed():
            self._tend()
            pods = self.kube.items(f"{self.space.core}/pods", fieldSelector=_UNFINISHED)
            names = [pod["metadata"]["name"] for pod in pods if _fair_game(pod["metadata"])]
            return names and harm(f"{self.space.core}/pods/{self._aim.choice(names)}").ok

        until(harmed, "a pod to harm")

    def _evict(self, path):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": path.rpartition("/")[2]}}
        return self.kube.request("POST", f"{path}/eviction", eviction)

    def _partition(self, seconds):
        def connected():
            self._tend()
            return [node for node in self.kube.sandbox.nodes[1:] if node not in self._cut]

        node = self._aim.choice(until(connected, "a node to cut off"))
        self.kube.sandbox.partition(node)
        self._cut[node] = time.monotonic() + seconds


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def _fair_game(metadata):
    return "deletionTimestamp" not in metadata and not metadata["labels"][JOB_LABEL].startswith("calm")


def _at_rest(status):
    return holds(status, "Settled") and all("announcedAt" in one for one in status.get("escalations", ()))
