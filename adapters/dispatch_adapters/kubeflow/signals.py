"""Reads a TrainJob or PyTorchJob together with its pods. Causes come from the pods, and from Kueue's Workload."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from dispatch_adapters.kubeflow.kinds import KINDS, OPENED_AT, RANKS, TRAIN_JOB, Kind, parent_name
from dispatch_adapters.kubernetes.conditions import condition_of, reason_and_message, time_of
from dispatch_adapters.kubernetes.kueue.metadata import QUEUE_LABEL, admission_gates, other_admission_gates
from dispatch_adapters.kubernetes.kueue.signals import WorkloadSignals, with_queue_status
from dispatch_adapters.kubernetes.metadata import FOREIGN, Place, labelled_attempt
from dispatch_adapters.kubernetes.pod.signals import FoundPod
from dispatch_operator.api.names import GATE, RANK_LABEL
from dispatch_operator.core.port import End, JobRef, Object
from dispatch_operator.kube.resources import Document

_SECOND = timedelta(seconds=1)


def place_of_parent(job: JobRef, parent: Document) -> Place:
    attempt = labelled_attempt(job, parent)
    return (*attempt, None) if attempt and parent["metadata"]["name"] == parent_name(job, *attempt) else FOREIGN


def place_of_pod(job: JobRef, pod: Document) -> Place:
    """Its labels, its name and its controller, if it still has one, must all show that it is this job's."""
    if attempt := labelled_attempt(job, pod):
        metadata, parent = pod["metadata"], parent_name(job, *attempt)
        controllers = {owner["name"] for owner in metadata.get("ownerReferences", ()) if owner.get("controller")}
        for kind in KINDS.values():
            rank = metadata["labels"].get(kind.rank_label, "")
            if (
                rank.isdecimal()
                and metadata["name"].startswith(f"{parent}-")
                and controllers <= {parent + kind.controller_suffix}
            ):
                return *attempt, int(rank)
    return FOREIGN


@dataclass(frozen=True)
class AttemptSignals:
    """One attempt: the parent, its Workload and its pods."""

    kind: Kind
    parent: Document
    workload: Document | None = None
    pods: Sequence[FoundPod] = ()
    ranks_recorded: bool = False
    """Whether the job's record names the pods of this attempt."""
    lost_pods: bool = False
    """Whether one of the recorded pods is gone."""

    def as_object(self, place: Place) -> Object:
        metadata = self.parent["metadata"]
        found = Object(
            name=f"{metadata['namespace']}/{metadata['name']}",
            uid=metadata["uid"],
            submission=place[0],
            attempt=place[1],
            delegates=True,
            gated=GATE in admission_gates(self.parent),
            held_by=", ".join(other_admission_gates(self.parent)) or None,
            started_at=min((rank.started_at for rank in self._opened_ranks if rank.started_at), default=None),
            end=self._end(),
            alive=not self._finished,
            stopping="deletionTimestamp" in metadata,
            deletable=bool(self._finished) and "deletionTimestamp" not in metadata,
        )
        if self._has_ranks or found.end:
            return found
        opened_at = time_of(metadata.get("annotations", {}).get(OPENED_AT))
        if self.queued:
            found = with_queue_status(found, self.workload, opened_at)
            if not (self.workload and WorkloadSignals(self.workload).admitted_at):
                return found
            opened_at = opened_at and max(opened_at, found.placed_at or opened_at)
        waiting = f"Kubeflow has made {len(self.pods)} of its {self._size} pods"
        return replace(found, placed_at=opened_at, waiting=waiting if opened_at else None)

    def ranks(self) -> list[Object]:
        """The pods as objects. One that Kubeflow deleted does not say why, so the reason is worked out here."""
        ends = (pod.object.end for pod in self.pods)
        failures = [end for end in ends if end and end.cause not in ("none", "unknown")]
        first_failure = min((end.at for end in failures if end.at), default=None)
        return [self._with_explained_end(pod, first_failure) for pod in self.pods]

    @property
    def queued(self) -> bool:
        """Whether Kueue must start it. Kueue can be set to manage every job, even one with no queue label."""
        return self.workload is not None or QUEUE_LABEL in self.parent["metadata"].get("labels", {})

    @property
    def lacks_pods(self) -> bool:
        return not self._has_ranks and len(self.pods) < self._size

    @property
    def will_finish_by_itself(self) -> bool:
        """Whether the parent is about to finish. We then do not delete it, so that its ended pods are kept."""
        ranks = self._opened_ranks
        if self._eviction or len(ranks) < len(self.pods) or any(rank.unreachable_since for rank in ranks):
            return False
        undeleted = (pod for pod in self.pods if "deletionTimestamp" not in pod.document["metadata"])
        kept = [(pod.document, pod.object.end) for pod in undeleted if pod.object.end]
        # Kubeflow goes by the exit code, even where the cause that we report is out-of-memory.
        failed = any(end.exit_code or pod["status"].get("phase") == "Failed" for pod, end in kept)
        return failed or len(kept) == self._size

    def _with_explained_end(self, pod: FoundPod, first_failure: datetime | None) -> Object:
        rank = pod.object
        if rank.end is None or not pod.deleted_without_reason:
            return rank
        if eviction := self._eviction:
            return replace(rank, end=replace(eviction, at=rank.end.at or eviction.at, exit_code=rank.end.exit_code))
        # A Job deletes the peers of a failed pod, often in the same second. Date their ends later than the failure,
        # so that the failure is taken as the first loss.
        if self.kind is TRAIN_JOB and first_failure and rank.end.at and abs(first_failure - rank.end.at) <= _SECOND:
            return replace(rank, end=replace(rank.end, at=first_failure + _SECOND))
        return rank

    def _end(self) -> End | None:
        """The parent's end. Once it has ranks its own failure is ignored, since their ends give the cause."""
        if eviction := self._eviction:
            # An end with no time sorts last, so a deleted rank is reported instead: it has the same cause, and output.
            return replace(eviction, at=None) if self._rank_deleted_without_reason else eviction
        if self._has_ranks:
            return End("none", self._finished_at) if self._true_condition(self.kind.success) else None
        if self._finished:
            words = reason_and_message(self._finished)
            return End("launch-failed", self._finished_at, f"it ended before its pods were opened: {words}")
        deleted_at = time_of(self.parent["metadata"].get("deletionTimestamp"))
        return End("unknown", deleted_at, f"the {self.kind.name} was deleted") if deleted_at else None

    @cached_property
    def _eviction(self) -> End | None:
        """An eviction before any rank was opened is not a loss: the parent only goes back into the queue."""
        if self.workload is None or not self._has_ranks:
            return None
        disturbed = self.lost_pods or self._rank_deleted_without_reason
        if not disturbed and condition_of(self.workload, "Evicted").get("status") != "True":
            return None
        created = (time_of(pod.document["metadata"]["creationTimestamp"]) for pod in self._opened)
        since = min(filter(None, created), default=None)
        all_placed = all(rank.nodes for rank in self._opened_ranks)
        return WorkloadSignals(self.workload).eviction_since(since, all_placed=all_placed)

    @cached_property
    def _opened(self) -> list[FoundPod]:
        # We add the label as we open a pod.
        return [pod for pod in self.pods if RANK_LABEL in pod.document["metadata"].get("labels", {})]

    @property
    def _opened_ranks(self) -> list[Object]:
        return [pod.object for pod in self._opened]

    @property
    def _rank_deleted_without_reason(self) -> bool:
        return any(pod.deleted_without_reason for pod in self._opened)

    @property
    def _has_ranks(self) -> bool:
        return self.ranks_recorded or bool(self._opened)

    @property
    def _size(self) -> int:
        ranks = self.parent["metadata"].get("annotations", {}).get(RANKS, "")
        return int(ranks) if ranks.isdecimal() else 1

    @property
    def _finished(self) -> Document:
        return self._true_condition("Failed") or self._true_condition(self.kind.success)

    @property
    def _finished_at(self) -> datetime | None:
        return time_of(self._finished.get("lastTransitionTime"))

    def _true_condition(self, kind: str) -> Document:
        condition = condition_of(self.parent, kind)
        return condition if condition.get("status") == "True" else {}
