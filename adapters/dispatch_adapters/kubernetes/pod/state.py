"""The facts that a pod and its node show. `causes` works out from them why the pod ended."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from dispatch_adapters.kubernetes.conditions import condition_of, reason_and_message, time_of
from dispatch_adapters.kubernetes.metadata import BARRIER, BARRIER_CLOSED, MAIN
from dispatch_adapters.kubernetes.pod.watches import SANDBOX_READY, checks_of
from dispatch_operator.api.names import GATE, MAIN_ANNOTATION
from dispatch_operator.core.port import End
from dispatch_operator.core.uploads import UNPACK_FAILED
from dispatch_operator.kube.resources import Document

STOP_DEADLINE = 1
"""The activeDeadlineSeconds with which sidecars are stopped."""

NOT_FOUND = "ContainerStatusUnknown", 137
DIED_UNSEEN = "Unknown", 255
"""The reasons and made-up exit codes of a container that the kubelet cannot find, and of one that containerd found dead
when it started. Both happen after a reboot. The first is also given to any container that never ran."""

_ROUTINE_WAITS = (None, "ContainerCreating", "PodInitializing")


def scheduling_gates(pod: Document) -> list[str]:
    return [gate["name"] for gate in pod["spec"].get("schedulingGates", ())]


@dataclass(frozen=True, slots=True)
class History:
    """What an ended pod's Events add to its status."""

    started: bool = False
    obstacle: str | None = None
    stop: End | None = None


@dataclass(frozen=True)
class PodState:
    pod: Document
    node: Document | None = None
    history: History = History()

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    @property
    def annotations(self) -> Document:
        return self.pod["metadata"].get("annotations") or {}

    @property
    def status(self) -> Document:
        return self.pod.get("status") or {}

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.pod["metadata"]

    @property
    def terminal(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def has_ended(self) -> bool:
        return self.terminal or self.main_ended

    @cached_property
    def alive(self) -> bool:
        if "nodeName" not in self.pod["spec"] and self.deleting:
            return False
        if self.pod["spec"].get("restartPolicy", "Never") != "Never":
            return not self.terminal
        # The phase lags behind the containers, because the kubelet tears the pod down before it changes the phase.
        all_ended = bool(self._containers) and all("terminated" in c["state"] for c in self._containers)
        return not (self.terminal or all_ended or self.failed_init)

    @cached_property
    def placed_at(self) -> datetime | None:
        if "nodeName" not in self.pod["spec"]:
            return None
        scheduled = condition_of(self.pod, "PodScheduled").get("lastTransitionTime")
        return time_of(scheduled or self.status.get("startTime") or self.pod["metadata"]["creationTimestamp"])

    @cached_property
    def node_gone(self) -> bool:
        """A node that was created after the pod was placed is a new node with the old one's name."""
        if self.placed_at is None:
            return False
        return self.node is None or datetime.fromisoformat(self.node["metadata"]["creationTimestamp"]) > self.placed_at

    @property
    def unreachable_since(self) -> datetime | None:
        if not self.alive:
            return None
        if self.node_gone:
            return self.placed_at
        ready = condition_of(self.node or {}, "Ready")
        return time_of(ready["lastTransitionTime"]) if ready and ready["status"] != "True" else None

    @property
    def sandbox_ready(self) -> bool:
        return condition_of(self.pod, SANDBOX_READY).get("status") == "True"

    @property
    def deadline(self) -> datetime | None:
        start, seconds = time_of(self.status.get("startTime")), self.pod["spec"].get("activeDeadlineSeconds")
        return start + timedelta(seconds=seconds) if start and seconds else None

    @property
    def past_deadline(self) -> bool:
        return self.status.get("reason") == "DeadlineExceeded"

    @cached_property
    def failed_init(self) -> Document | None:
        sidecars = {c["name"] for c in self.pod["spec"].get("initContainers", ()) if "restartPolicy" in c}
        others = (c for c in self.status.get("initContainerStatuses", ()) if c["name"] not in sidecars)
        return next((c for c in others if c["state"].get("terminated", {}).get("exitCode")), None)

    @property
    def starting_sidecars(self) -> set[str]:
        """The native sidecars that run and have not passed their startup probe."""
        statuses = self.status.get("initContainerStatuses", ())
        return {c["name"] for c in statuses if "running" in c["state"] and c.get("started") is False}

    @property
    def sidecars_stopped(self) -> bool:
        return self.main_ended and self.pod["spec"].get("activeDeadlineSeconds") == STOP_DEADLINE

    @property
    def main(self) -> str:
        return str(self.annotations.get(MAIN_ANNOTATION, MAIN))

    @property
    def main_spec(self) -> Document:
        return next((c for c in self.pod["spec"].get("containers", ()) if c["name"] == self.main), {})

    @property
    def checks(self) -> Document:
        return checks_of(self.main_spec)

    @property
    def started_at(self) -> datetime | None:
        # A kubelet that refuses to take a pod back erases its status first, and changes the phase seconds later.
        if self.status.get("phase") == "Running" and not self._containers:
            return time_of(self.status.get("startTime"))
        started = time_of((self._main_state.get("running") or self.main_exit).get("startedAt"))
        # containerd notes the start once its call has returned. On a busy node a short command has ended by then.
        return started and min(started, self.main_ended_at or started)

    @property
    def started(self) -> bool:
        if self.annotations.get(BARRIER) == BARRIER_CLOSED:
            return False
        return bool(self.started_at or self.rerun or self._main_status.get("restartCount") or self.history.started)

    @property
    def rerun(self) -> bool:
        """The kubelet runs main again if a training runtime says so, or if someone changes its image."""
        return "terminated" in self._main_status.get("lastState", {})

    @property
    def main_ended(self) -> bool:
        return "terminated" in self._main_state

    @property
    def main_exit(self) -> Document:
        """Empty until main has ended."""
        return self._main_state.get("terminated") or {}

    @property
    def main_ended_at(self) -> datetime | None:
        return time_of(self.main_exit.get("finishedAt"))

    @property
    def lost(self) -> tuple[str, int] | None:
        """How its node lost track of main, if it did."""
        exit_ = self.main_exit
        signal = exit_.get("reason", ""), exit_.get("exitCode", 0)
        return signal if signal in (NOT_FOUND, DIED_UNSEEN) else None

    def waiting_reasons(self, gates: list[str]) -> Iterator[str]:
        if others := [gate for gate in gates if gate != GATE]:
            yield f"scheduling gate {', '.join(others)}"
        scheduled = condition_of(self.pod, "PodScheduled")
        if scheduled.get("status") == "False" and scheduled.get("reason") != "SchedulingGated":
            yield reason_and_message(scheduled)
        for container in (*self.status.get("initContainerStatuses", ()), *self._containers):
            if (waiting := container["state"].get("waiting")) and waiting.get("reason") not in _ROUTINE_WAITS:
                yield f"container {container['name']}: {reason_and_message(waiting)}"

    @property
    def _containers(self) -> list[Document]:
        return self.status.get("containerStatuses") or []

    @cached_property
    def _main_status(self) -> Document:
        return next((c for c in self._containers if c["name"] == self.main), {})

    @cached_property
    def _main_state(self) -> Document:
        """That of the run that counts, which is not a rerun."""
        state: Document = self._main_status.get("lastState" if self.rerun else "state", {})
        exit_ = state.get("terminated", {})
        if exit_.get("exitCode") and exit_.get("message", "").startswith(UNPACK_FAILED):
            return {"terminated": exit_ | {"reason": "UploadFailed"}}
        return state
