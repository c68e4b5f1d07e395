"""Reads a pod and its node as an object of the port, and says when its Events are needed too."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from dispatch_adapters.kubernetes.conditions import time_of
from dispatch_adapters.kubernetes.kueue.metadata import other_admission_gates
from dispatch_adapters.kubernetes.metadata import BARRIER, BARRIER_CLOSED, Place
from dispatch_adapters.kubernetes.pod import causes, termination_message
from dispatch_adapters.kubernetes.pod.state import PodState, scheduling_gates
from dispatch_operator.api.names import FINALIZER, GATE
from dispatch_operator.core.port import End, Object
from dispatch_operator.kube.resources import Document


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


class PodSignals(PodState):
    def as_found(self, place: Place) -> FoundPod:
        return FoundPod(self.pod, self.as_object(*place), causes.deleted_without_reason(self))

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
            waiting=next(self.waiting_reasons(gates), None),
            nodes=(spec["nodeName"],) if "nodeName" in spec else (),
            placed_at=self.placed_at,
            started_at=self.started_at,
            unreachable_since=self.unreachable_since,
            end=self._end,
            exited_at=self.main_ended_at,
            reports=termination_message.reports(self),
            alive=self.alive,
            stopping=self.deleting or self.sidecars_stopped,
            grace_until=time_of(metadata.get("deletionTimestamp")),
            retained=FINALIZER in metadata.get("finalizers", ()),
            deletable=self.terminal and not self.deleting,
            grace_period=timedelta(seconds=spec.get("terminationGracePeriodSeconds", 0)) or None,
            helper_called=termination_message.helper_called(self),
            result=termination_message.result(self),
        )
        return _with_barrier(found, self.annotations.get(BARRIER))

    @property
    def ended_unprompted(self) -> bool:
        """Whether this state of the pod proves that the kubelet did not stop main.

        When the kubelet stops a whole pod, it reports main's end only after it has taken down the sandbox. It stops
        main alone only over a probe or a hook, or to run it again.
        """
        if not self.main_ended or self.lost or self.rerun or self.checks:
            return False
        return self.sandbox_ready and not self.status.get("reason")

    @property
    def may_be_stopped(self) -> bool:
        """Whether its cause rests on main's exit code, which may be its answer to a TERM from the kubelet."""
        return self._end is not None and self._end.cause in ("none", "non-zero-exit") and not self.ended_unprompted

    @property
    def deleted_as_it_ran(self) -> bool:
        """We delete the peers of a rank that fails. The kubelet may have been stopping this one already."""
        return self.main_ended and self.started and causes.deleted_without_reason(self)

    @property
    def start_unclear(self) -> bool:
        """Whether its cause depends on whether main had started, and its status no longer says."""
        return self._end is not None and causes.depends_on_start(self, self._end)

    @property
    def may_be_obstructed(self) -> bool:
        """Whether it is at a step of its launch whose failures show only in Events."""
        if self.placed_at is None or self._end or self.started_at:
            return False
        return bool(self.starting_sidecars) or not self.sandbox_ready

    @cached_property
    def _end(self) -> End | None:
        return causes.end_of(self)


def _with_barrier(found: Object, barrier: str | None) -> Object:
    """A rank of a gang has not started while its barrier is closed, and its clocks count from when that was lifted."""
    if barrier == BARRIER_CLOSED:
        return replace(found, at_barrier=True, started_at=None)
    with suppress(ValueError, TypeError):  # Anyone who may edit the pod can write anything there.
        if lifted := time_of(barrier):
            placed_at, started_at = (time and max(time, lifted) for time in (found.placed_at, found.started_at))
            return replace(found, placed_at=placed_at, started_at=started_at)
    return found
