"""One run of `ddp.py`, as a DispatchJob or as a Job. All that is measured comes from its journal."""

import shutil
from pathlib import Path
from typing import NamedTuple

from bench.peers import RETRIES, listing
from harness.jobs import resubmit
from harness.waiting import until

STEP_SECONDS, SAVE_EVERY = 0.5, 10
# As under torchrun, TERM ends a rank even inside a collective. torchrun itself would import PyTorch a second time.
_LAUNCHER = """trap 'exit 143' TERM; python /mnt/shared/ddp.py "$@" & wait $!"""
_LABEL = "training"
_WAIT = 900


class Entry(NamedTuple):
    at: float
    rank: int
    event: str
    step: int


class Training:
    def __init__(self, space, round_number, peer=None, placement=None, load_seconds=0):
        """Without a `peer` it is ours."""
        self.space, self.peer = space, peer
        self.name = name = f"{peer.key if peer else 'ours'}-{round_number}"
        self._folder = space.shared / name
        self._folder.mkdir()
        (self._folder / "journal").touch()
        if not (space.shared / "ddp.py").exists():
            shutil.copy(Path(__file__).with_name("ddp.py"), space.shared)
        pod = {"terminationGracePeriodSeconds": 30} | (placement or {})
        pod["affinity"] = pod.get("affinity", {}) | _apart(name)
        manifest = space.manifest(
            [
                "sh",
                "-c",
                _LAUNCHER,
                "train",
                f"/mnt/shared/{name}",
                *map(str, (STEP_SECONDS, SAVE_EVERY, load_seconds)),
            ],
            name,
            image="torch:sandbox",
            nodes=2,
            env={"OMP_NUM_THREADS": "1"},
            checkpoint={"volume": "shared"},
            nodeSilentAfter="25s",
            rules=[resubmit("non-zero-exit", "preempted", "node-lost", budget=RETRIES)],
            pod={"metadata": {"labels": {_LABEL: name}}},
            pod_spec=pod,
        )
        if peer:
            peer.create(space, name, manifest)
        else:
            space.create(manifest)

    def journal(self, event, since=0.0):
        lines = (line.split() for line in (self._folder / "journal").read_text().split("\n")[:-1])
        entries = (Entry(float(at), int(rank), what, int(step)) for at, rank, what, step in lines)
        return [entry for entry in entries if entry.event == event and entry.at > since]

    def steps(self, since=0.0):
        """Those made since it last resumed, if that was after `since`."""
        resumed = self.journal("resume", since)
        return self.journal("step", resumed[-1].at) if resumed else []

    def await_steps(self, count, since=0.0):
        self._until(lambda: len(self.steps(since)) >= count, "to train")

    def await_phase(self, phase):
        """Returns that many steps after its next checkpoint, so that a fault takes the same work from each side."""
        step = (self.steps()[-1].step // SAVE_EVERY + 1) * SAVE_EVERY + phase
        self._until(lambda: any(entry.step >= step for entry in self.steps()), f"to reach step {step}")

    def delay(self):
        """When it would have had to begin, to be this far with no fault. A fault adds the time that it costs."""
        return min(entry.at - entry.step * STEP_SECONDS for entry in self.steps())

    def crash(self, rank):
        """Returns when the rank crashed."""
        before = len(self.journal("crash"))
        (self._folder / f"crash-{rank}").touch()
        return self._until(lambda: self.journal("crash")[before:], "to crash")[0].at

    def evict(self, rank):
        def has_rank(pod):
            index = pod["metadata"]["labels"].get("batch.kubernetes.io/job-completion-index")
            return (index or pod["metadata"]["name"].rpartition("-")[2]) == str(rank)

        (pod,) = filter(has_rank, self.running_pods())
        self.space.evict(pod["metadata"]["name"])

    def running_pods(self):
        pods = self.space.pods(f"{_LABEL}={self.name}")
        return [
            pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        ]

    def _until(self, condition, what):
        return until(condition, f"{self.name} {what}", _WAIT, lambda: listing(self.space))


def _apart(name):
    peers = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {_LABEL: name}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [peers]}}
