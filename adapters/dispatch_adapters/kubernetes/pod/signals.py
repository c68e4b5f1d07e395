"""Reads a pod and its node as an object of the port. The tables map Kubernetes' signals to causes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from dispatch_adapters.kubernetes.conditions import condition_of, reason_and_message, time_of
from dispatch_adapters.kubernetes.kueue.metadata import other_admission_gates
from dispatch_adapters.kubernetes.metadata import BARRIER, BARRIER_CLOSED, MAIN, REPORTS, Place
from dispatch_adapters.kubernetes.pod.watches import SANDBOX_READY, checks_of, moved_message
from dispatch_operator.api.names import FINALIZER, GATE, MAIN_ANNOTATION
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core import results
from dispatch_operator.core.checkpoints import UNUSED_MARK
from dispatch_operator.core.port import End, Object
from dispatch_operator.core.progress import text_without_markers
from dispatch_operator.core.uploads import UNPACK_FAILED
from dispatch_operator.kube.resources import Document

STOP_DEADLINE = 1
"""The activeDeadlineSeconds with which sidecars are stopped."""

DISRUPTIONS: dict[str, Cause] = {
    "PreemptionByScheduler": "preempted",
    "EvictionByEvictionAPI": "preempted",
    "TerminationByKubelet": "preempted",
    "DeletionByTaintManager": "node-lost",
    "DeletionByDeviceTaintManager": "node-lost",
    "DeletionByPodGC": "node-lost",
}
"""The cause for each reason of the DisruptionTarget condition. Any other reason gives preempted."""

POD_REASONS: dict[str, Cause] = {
    "DeadlineExceeded": "time-limit",
    "Preempting": "preempted",
    "Terminated": "preempted",
    "NodeShutdown": "preempted",
    "Evicted": "unknown",  # Without a DisruptionTarget, this means that the pod exceeded its own storage limit.
}
"""The cause for each status.reason of a Failed pod. Any other is the kubelet's refusal to admit the pod."""

TERMINATIONS: dict[str, Cause] = {
    "OOMKilled": "out-of-memory",
    "StartError": "launch-failed",
    "ContainerCannotRun": "launch-failed",
    "UploadFailed": "launch-failed",  # Our own word, for a main that says that it could not unpack its upload.
}
"""The cause for each reason with which the main container terminates. For any other, its exit code decides."""

_NOT_FOUND = "ContainerStatusUnknown", 137
_DIED_UNSEEN = "Unknown", 255
"""The reasons and made-up exit codes of a container that the kubelet cannot find, and of one that containerd found dead
when it started. Both happen after a reboot. The first is also given to any container that never ran."""

# In the kubelet's message when it evicts a pod that used more memory than it requested.
_OWN_MEMORY_USE = "has larger consumption of memory"
_REFUSED = "Pod was rejected"
_ROUTINE_WAITS = (None, "ContainerCreating", "PodInitializing")
# Times are whole seconds, and come from the clocks of different machines.
_CLOCK_SKEW = timedelta(seconds=2)


def scheduling_gates(pod: Document) -> list[str]:
    return [gate["name"] for gate in pod["spec"].get("schedulingGates", ())]


def _with_barrier(found: Object, barrier: str | None) -> Object:
    """A rank of a gang has not started while its barrier is closed, and its clocks count from when that was lifted."""
    if barrier == BARRIER_CLOSED:
        return replace(found, at_barrier=True, started_at=None)
    with suppress(ValueError, TypeError):  # Anyone who may edit the pod can write anything there.
        if lifted := time_of(barrier):
            placed_at, started_at = (time and max(time, lifted) for time in (found.placed_at, found.started_at))
            return replace(found, placed_at=placed_at, started_at=started_at)
    return found


@dataclass(frozen=True)
class FoundPod:
    """A pod together with what was read from it."""

    document: Document
    object: Object
    deleted_without_reason: bool
    """It ended by being deleted, and nothing on the pod or its node says why. Kueue may know the reason."""

    @property
    def attempt(self) -> tuple[int | None, int | None]:
        """Its submission and attempt numbers."""
        return self.object.submission, self.object.attempt


@dataclass(frozen=True, slots=True)
class History:
    """What an ended pod's Events add to its status."""

    started: bool = False
    obstacle: str | None = None
    stop: End | None = None


@dataclass(frozen=True)
class PodSignals:
    pod: Document
    node: Document | None
    history: History = field(default_factory=History)

    def as_found(self, place: Place) -> FoundPod:
        return FoundPod(self.pod, self.as_object(*place), self._deleted_without_reason())

    def as_object(self, submission: int | None, attempt: int | None, rank: int | None) -> Object:
        metadata, spec = self.pod["metadata"], self.pod["spec"]
        gates = scheduling_gates(self.pod)
        found = Object(
            name=f"{metadata['namespace']}/{metadata['name']}",
            uid=metadata["uid"],
            submission=submission,
            attempt=attempt,
            rank=rank,
            gated=GATE in gates,
            held_by=", ".join(other_admission_gates(self.pod)) or None,
            waiting=next(self._waiting_reasons(gates), None),
            nodes=(spec["nodeName"],) if "nodeName" in spec else (),
            placed_at=self._placed_at,
            started_at=self._started_at,
            unreachable_since=self._unreachable_since() if self._alive else None,
            end=self._end,
            exited_at=self.main_ended_at,
            reports=(self._report,) if self._reports and self.main_ended else (),
            alive=self._alive,
            stopping="deletionTimestamp" in metadata or self._sidecars_stopped,
            grace_until=time_of(metadata.get("deletionTimestamp")),
            retained=FINALIZER in metadata.get("finalizers", ()),
            deletable=self.terminal and "deletionTimestamp" not in metadata,
            grace_period=timedelta(seconds=spec.get("terminationGracePeriodSeconds", 0)) or None,
            helper_called=self._helper_called,
            result=self._result,
        )
        return _with_barrier(found, metadata.get("annotations", {}).get(BARRIER))

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    @property
    def main(self) -> str:
        return str(self.pod["metadata"].get("annotations", {}).get(MAIN_ANNOTATION, MAIN))

    @property
    def main_ended(self) -> bool:
        return "terminated" in self._state

    @property
    def main_ended_at(self) -> datetime | None:
        return time_of(self._state.get("terminated", {}).get("finishedAt"))

    @property
    def terminal(self) -> bool:
        return self._status.get("phase") in ("Succeeded", "Failed")

    @property
    def has_ended(self) -> bool:
        return self.terminal or self.main_ended

    @property
    def checks(self) -> Document:
        return checks_of(self._main_spec)

    @property
    def ended_unprompted(self) -> bool:
        """Whether this state of the pod proves that the kubelet did not stop main.

        When the kubelet stops a whole pod, it reports main's end only after it has taken down the sandbox. It stops
        main alone only over a probe or a hook, or to run it again.
        """
        if not self.main_ended or self._lost or self._rerun or self.checks:
            return False
        return condition_of(self.pod, SANDBOX_READY).get("status") == "True" and not self._status.get("reason")

    @property
    def may_be_stopped(self) -> bool:
        """Whether its cause rests on main's exit code, which may be its answer to a TERM from the kubelet."""
        return self._end is not None and self._end.cause in ("none", "non-zero-exit") and not self.ended_unprompted

    @property
    def deleted_as_it_ran(self) -> bool:
        """We delete the peers of a rank that fails. The kubelet may have been stopping this one already."""
        return self.main_ended and self._started and self._deleted_without_reason()

    @property
    def start_unclear(self) -> bool:
        """Whether its cause depends on whether main had started, and its status no longer says."""
        if self._end is None or self._end.cause not in ("launch-failed", "no-capacity", "preempted"):
            return False
        return not self._started and (self._refused or self._past_deadline or self._end == self._lost_end)

    @property
    def starting_sidecars(self) -> set[str]:
        """The native sidecars that run and have not passed their startup probe."""
        statuses = self._status.get("initContainerStatuses", ())
        return {c["name"] for c in statuses if "running" in c["state"] and c.get("started") is False}

    @property
    def may_be_obstructed(self) -> bool:
        """Whether it is at a step of its launch whose failures show only in Events."""
        if self._placed_at is None or self._end or self._started_at:
            return False
        return bool(self.starting_sidecars) or condition_of(self.pod, SANDBOX_READY).get("status") != "True"

    @property
    def termination_message(self) -> str:
        """The end of a failed main container's output, which the kubelet keeps in the pod's status."""
        message = text_without_markers(self._state.get("terminated", {}).get("message", ""))
        return "" if self._reports or message.startswith(UNUSED_MARK) else message

    @property
    def _helper_called(self) -> bool | None:
        """The mark is main's termination message. If main erases it and fails, the kubelet may put its log there."""
        if not (self.main_ended and self._started and self._ran) or self._reports or moved_message(self._main_spec):
            return None
        if self._report.startswith(UNUSED_MARK):
            return False
        if self._result:  # It has overwritten the mark, if that was still there.
            return None
        return True if not self._report or self._state["terminated"]["exitCode"] else None

    @property
    def _result(self) -> str | None:
        if not self.main_ended or self._reports:
            return None
        text = self._report.partition("\n")[2] if self._report.startswith(UNUSED_MARK) else self._report
        exit_ = self._state["terminated"]
        if not (text and exit_["exitCode"]):
            return text or None
        # After a failure it may be the program's last words, or the end of the log, which is short and ends a line.
        cut_short = text.startswith("{") and not exit_["message"].endswith("\n")
        too_large = len(text) > results.MAX_BYTES and text.endswith("}")
        return text if cut_short or too_large or results.is_valid(text) else None

    @property
    def _main_spec(self) -> Document:
        return next((c for c in self.pod["spec"].get("containers", ()) if c["name"] == self.main), {})

    @property
    def _reports(self) -> bool:
        return REPORTS in self.pod["metadata"].get("annotations", {})

    @property
    def _report(self) -> str:
        return str(self._state["terminated"].get("message", "")).strip() if self._ran else ""

    @property
    def _ran(self) -> bool:
        """If main never ran, or its status was lost, its message comes from the container runtime or the kubelet."""
        reason = self._state["terminated"].get("reason", "")
        return TERMINATIONS.get(reason) in (None, "out-of-memory") and not self._lost

    @cached_property
    def _end(self) -> End | None:
        """What was done to the pod from outside decides the cause, unless main had already ended by itself."""
        own, external = self._own_end(), self._disruption_end() or self._deletion_end() or self._unreported_end()
        if own is None:
            return external
        stop = self.history.stop
        before_deletion = stop and stop.by_node and not self._disruption_end()
        if external is None or before_deletion or self._own_end_counts(own, external):
            external = stop
        return replace(external, at=external.at or own.at, exit_code=own.exit_code) if external else own

    def _deleted_without_reason(self) -> bool:
        if (deletion := self._deletion_end()) is None or self._disruption_end():
            return False
        own = self._own_end()
        return own is None or not self._own_end_counts(own, deletion)

    def _own_end_counts(self, own: End, external: End) -> bool:
        # The kubelet reports the OOM kill of a child only when main ends, which may take a deadline or a deletion.
        if own.cause == "out-of-memory" and external.cause in ("unknown", "time-limit"):
            return True
        # We delete the peers of a failed rank, often before the node whose reboot made it fail is back.
        if self._lost == _DIED_UNSEEN and external.cause == "unknown":
            return True
        return self._lost != _NOT_FOUND and not self._refused and self._ended_first(own, external)

    def _own_end(self) -> End | None:
        if self._lost_end:
            return self._lost_end
        if exit_ := self._state.get("terminated"):
            code, reason = exit_["exitCode"], exit_.get("reason", "")
            cause = TERMINATIONS.get(reason, "non-zero-exit" if code else "none")
            details = {
                "launch-failed": reason_and_message(exit_),
                "out-of-memory": "a process was killed for its memory use",
            }
            return End(cause, self.main_ended_at, details.get(cause, f"{self.main} exited with code {code}"), code)
        if failed := self._failed_init:
            exit_ = failed["state"]["terminated"]
            detail = (
                f"init container {failed['name']} exited with code {exit_['exitCode']}: {reason_and_message(exit_)}"
            )
            return End("launch-failed", time_of(exit_.get("finishedAt")), detail)
        return None

    @property
    def _lost_end(self) -> End | None:
        if self._lost is None:
            return None
        detail = f"its node lost track of {self.main}, as after a reboot ({self._lost[0]})"
        return End("node-lost" if self._started else "launch-failed", self.main_ended_at, detail)

    def _disruption_end(self) -> End | None:
        """An end that Kubernetes imposed and gave a reason for, or the loss of the pod's node."""
        status, metadata = self._status, self.pod["metadata"]
        disruption = condition_of(self.pod, "DisruptionTarget")
        # The condition alone may be left over from an eviction that was never carried out.
        if disruption.get("status") == "True" and (self.terminal or "deletionTimestamp" in metadata):
            cause = DISRUPTIONS.get(disruption.get("reason", ""), "preempted")
            # If main exits 0, the kubelet drops the status's message. The condition keeps it.
            if _OWN_MEMORY_USE in status.get("message", "") + disruption.get("message", ""):
                cause = "out-of-memory"
            # The kubelet sets the condition after it has killed the pod, so its time cannot show which came first.
            at = None if disruption.get("reason") == "TerminationByKubelet" else disruption.get("lastTransitionTime")
            return End(cause, time_of(at), reason_and_message(disruption))
        if status.get("phase") == "Failed" and (reason := status.get("reason")):
            return self._failure_end(reason, reason_and_message(status))
        if self.node_gone and self._alive:
            return End("node-lost", detail=f"node {self.pod['spec']['nodeName']} was removed or replaced")
        return None

    def _failure_end(self, reason: str, words: str) -> End:
        if self._refused and self._started:
            return End("node-lost", detail=f"its node restarted, and did not take it back: {words}")
        if self._refused and reason != "NodeShutdown":
            return End("no-capacity" if reason.startswith("OutOf") else "launch-failed", detail=words)
        if self._past_deadline and not self._started:
            why = self.history.obstacle or next(self._waiting_reasons([]), words)
            return End("launch-failed", self._deadline, f"it did not start before the kubelet's deadline: {why}")
        return End(
            POD_REASONS[reason], self._deadline if self._past_deadline else None, words, by_node=reason == "Evicted"
        )

    def _deletion_end(self) -> End | None:
        metadata = self.pod["metadata"]
        if deleted_by := time_of(metadata.get("deletionTimestamp")):
            # Once the grace period is cut to zero, the timestamp no longer shows when deletion was requested.
            grace = metadata.get("deletionGracePeriodSeconds")
            return End("unknown", deleted_by - timedelta(seconds=grace) if grace else None, "the pod was deleted")
        return None

    def _unreported_end(self) -> End | None:
        if self.terminal and not self.main_ended and not self._failed_init:
            return End("unknown", detail=f"the pod is {self._status['phase']}, with no word on {self.main}")
        return None

    def _ended_first(self, own: End, external: End) -> bool:
        metadata, at = self.pod["metadata"], external.at
        if self._past_deadline and self._sidecars_stopped:
            return True
        if "deletionTimestamp" in metadata and not self._status.get("reason"):
            # Deletion raises the generation, so a status of an earlier generation was written before the kubelet
            # knew of the deletion.
            if "observedGeneration" not in self._status:
                at = at or time_of(metadata["deletionTimestamp"])
            elif self._status["observedGeneration"] < metadata["generation"]:
                return True
        if external.cause == "node-lost" and at is None:
            return True
        return own.at is not None and at is not None and own.at + _CLOCK_SKEW < at

    def _waiting_reasons(self, gates: list[str]) -> Iterator[str]:
        if others := [gate for gate in gates if gate != GATE]:
            yield f"scheduling gate {', '.join(others)}"
        scheduled = condition_of(self.pod, "PodScheduled")
        if scheduled.get("status") == "False" and scheduled.get("reason") != "SchedulingGated":
            yield reason_and_message(scheduled)
        for container in (*self._status.get("initContainerStatuses", ()), *self._containers):
            if (waiting := container["state"].get("waiting")) and waiting.get("reason") not in _ROUTINE_WAITS:
                yield f"container {container['name']}: {reason_and_message(waiting)}"

    def _unreachable_since(self) -> datetime | None:
        if self.node_gone:
            return self._placed_at
        ready = condition_of(self.node or {}, "Ready")
        return time_of(ready["lastTransitionTime"]) if ready and ready["status"] != "True" else None

    @property
    def _status(self) -> Document:
        return self.pod.get("status") or {}

    @property
    def _containers(self) -> list[Document]:
        return list(self._status.get("containerStatuses", ()))

    @cached_property
    def _main_status(self) -> Document:
        return next((c for c in self._containers if c["name"] == self.main), {})

    @property
    def _rerun(self) -> bool:
        """The kubelet runs main again if a training runtime says so, or if someone changes its image."""
        return "terminated" in self._main_status.get("lastState", {})

    @cached_property
    def _state(self) -> Document:
        """That of the run that counts, which is not a rerun."""
        state = dict(self._main_status.get("lastState" if self._rerun else "state", {}))
        exit_ = state.get("terminated", {})
        if exit_.get("exitCode") and exit_.get("message", "").startswith(UNPACK_FAILED):
            state["terminated"] = exit_ | {"reason": "UploadFailed"}
        return state

    @property
    def _lost(self) -> tuple[str, int] | None:
        exit_ = self._state.get("terminated", {})
        signal = exit_.get("reason"), exit_.get("exitCode")
        return next((one for one in (_NOT_FOUND, _DIED_UNSEEN) if one == signal), None)

    @property
    def _started_at(self) -> datetime | None:
        # A kubelet that refuses to take a pod back erases its status first, and changes the phase seconds later.
        if self._status.get("phase") == "Running" and not self._containers:
            return time_of(self._status.get("startTime"))
        return time_of((self._state.get("running") or self._state.get("terminated") or {}).get("startedAt"))

    @property
    def _started(self) -> bool:
        if self.pod["metadata"].get("annotations", {}).get(BARRIER) == BARRIER_CLOSED:
            return False
        return bool(self._started_at or self._rerun or self._main_status.get("restartCount") or self.history.started)

    @property
    def _refused(self) -> bool:
        """Whether the kubelet refused to admit it. It decides that anew for each pod whenever it starts."""
        reason = self._status.get("reason")
        if not reason or self._status.get("phase") != "Failed":
            return False
        return reason not in POD_REASONS or self._status.get("message", "").startswith(_REFUSED)

    @property
    def _past_deadline(self) -> bool:
        return self._status.get("reason") == "DeadlineExceeded"

    @property
    def _restarts(self) -> bool:
        return bool(self.pod["spec"].get("restartPolicy", "Never") != "Never")

    @cached_property
    def _alive(self) -> bool:
        if "nodeName" not in self.pod["spec"] and "deletionTimestamp" in self.pod["metadata"]:
            return False
        if self._restarts:
            return not self.terminal
        # The phase lags behind the containers, because the kubelet tears the pod down before it changes the phase.
        all_ended = bool(self._containers) and all("terminated" in c["state"] for c in self._containers)
        return not (self.terminal or all_ended or self._failed_init)

    @cached_property
    def _failed_init(self) -> Document | None:
        sidecars = {c["name"] for c in self.pod["spec"].get("initContainers", ()) if "restartPolicy" in c}
        for container in self._status.get("initContainerStatuses", ()):
            if container["name"] not in sidecars and container["state"].get("terminated", {}).get("exitCode"):
                return dict(container)
        return None

    @cached_property
    def _placed_at(self) -> datetime | None:
        if "nodeName" not in self.pod["spec"]:
            return None
        scheduled = condition_of(self.pod, "PodScheduled").get("lastTransitionTime")
        return time_of(scheduled or self._status.get("startTime") or self.pod["metadata"]["creationTimestamp"])

    @cached_property
    def node_gone(self) -> bool:
        """A node that was created after the pod was placed is a new node with the old one's name."""
        if self._placed_at is None:
            return False
        return self.node is None or datetime.fromisoformat(self.node["metadata"]["creationTimestamp"]) > self._placed_at

    @property
    def _deadline(self) -> datetime | None:
        start, seconds = time_of(self._status.get("startTime")), self.pod["spec"].get("activeDeadlineSeconds")
        return start + timedelta(seconds=seconds) if start and seconds else None

    @property
    def _sidecars_stopped(self) -> bool:
        return self.main_ended and self.pod["spec"].get("activeDeadlineSeconds") == STOP_DEADLINE
