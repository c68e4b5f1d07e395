"""Reads a TrainJob or PyTorchJob together with its pods. Causes come from the pods, and from Kueue's Workload."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from dispatch_adapters.kubeflow.kinds import KINDS, OPENED_AT, RANKS, TRAIN_JOB, Kind, parent_name
from dispatch_adapters.kubernetes.conditions import condition_of, time_of, words_of
from dispatch_adapters.kubernetes.kueue.metadata import QUEUE_LABEL, holders, other_holders
from dispatch_adapters.kubernetes.kueue.signals import Admission, in_queue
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
    """Its labels, its name and its controller, if it still has one, must all prove it the job's own."""
    if attempt := labelled_attempt(job, pod):
        metadata, parent = pod["metadata"], parent_name(job, *attempt)
        makers = {owner["name"] for owner in metadata.get("ownerReferences", ()) if owner.get("controller")}
        for kind in KINDS.values():
            rank = metadata["labels"].get(kind.rank_label, "")
            if rank.isdecimal() and metadata["name"].startswith(f"{parent}-") and makers <= {parent + kind.pod_maker}:
                return *attempt, int(rank)
    return FOREIGN


@dataclass(frozen=True)
class Family:
    """One attempt: the parent, its Workload and its pods."""

    kind: Kind
    parent: Document
    workload: Document | None = None
    pods: Sequence[FoundPod] = ()
    recorded: bool = False
    """Whether the record names its ranks."""
    bereft: bool = False
    """Whether one of those is gone."""

    def as_object(self, place: Place) -> Object:
        metadata = self.parent["metadata"]
        found = Object(
            name=f"{metadata['namespace']}/{metadata['name']}",
            uid=metadata["uid"],
            submission=place[0],
            attempt=place[1],
            delegates=True,
            gated=GATE in holders(self.parent),
            held_by=", ".join(other_holders(self.parent)) or None,
            started_at=min((rank.started_at for rank in self._opened_ranks if rank.started_at), default=None),
            end=self._end(),
            alive=not self._finished,
            stopping="deletionTimestamp" in metadata,
        )
        if self._has_ranks or found.end:
            return found
        opened_at = time_of(metadata.get("annotations", {}).get(OPENED_AT))
        if self.queued:
            found = in_queue(found, self.workload, opened_at)
            if not (self.workload and Admission(self.workload).admitted_at):
                return found
            opened_at = opened_at and max(opened_at, found.placed_at or opened_at)
        waiting = f"Kubeflow has made {len(self.pods)} of its {self._size} pods"
        return replace(found, placed_at=opened_at, waiting=waiting if opened_at else None)

    def ranks(self) -> list[Object]:
        """A pod that Kubeflow deleted does not say why, so that is worked out here."""
        ends = (pod.object.end for pod in self.pods)
        failures = [end for end in ends if end and end.cause not in ("none", "unknown")]
        first_failure = min((end.at for end in failures if end.at), default=None)
        return [self._explained(pod, first_failure) for pod in self.pods]

    @property
    def queued(self) -> bool:
        """Whether it is for Kueue to start it. A Kueue that takes every job needs no label."""
        return self.workload is not None or QUEUE_LABEL in self.parent["metadata"].get("labels", {})

    @property
    def lacks_pods(self) -> bool:
        return not self._has_ranks and len(self.pods) < self._size

    @property
    def winding_up(self) -> bool:
        """Whether it is about to finish by itself, which unlike a deletion keeps the pods that have ended."""
        ranks = self._opened_ranks
        if self._eviction or len(ranks) < len(self.pods) or any(rank.unreachable_since for rank in ranks):
            return False
        undeleted = (pod for pod in self.pods if "deletionTimestamp" not in pod.document["metadata"])
        kept = [(pod.document, pod.object.end) for pod in undeleted if pod.object.end]
        # Kubeflow goes by the exit code, even where a kill for memory has made the cause another.
        failed = any(end.exit_code or pod["status"].get("phase") == "Failed" for pod, end in kept)
        return failed or len(kept) == self._size

    def _explained(self, pod: FoundPod, first_failure: datetime | None) -> Object:
        rank = pod.object
        if rank.end is None or not pod.deleted_without_reason:
            return rank
        if eviction := self._eviction:
            return replace(rank, end=replace(eviction, at=rank.end.at or eviction.at, exit_code=rank.end.exit_code))
        # A Job deletes the peers of a failed pod, often within the second. That must not pass for the first loss.
        if self.kind is TRAIN_JOB and first_failure and rank.end.at and abs(first_failure - rank.end.at) <= _SECOND:
            return replace(rank, end=replace(rank.end, at=first_failure + _SECOND))
        return rank

    def _end(self) -> End | None:
        """Once it has ranks, their ends say more than its own failure, which only follows from them."""
        if eviction := self._eviction:
            # With no time it comes last, after a rank that can say the same and has output.
            return replace(eviction, at=None) if self._rank_deleted_without_reason else eviction
        if self._has_ranks:
            return End("none", self._finished_at) if self._holds(self.kind.success) else None
        if self._finished:
            words = words_of(self._finished)
            return End("launch-failed", self._finished_at, f"it ended before its pods were opened: {words}")
        deleted_at = time_of(self.parent["metadata"].get("deletionTimestamp"))
        return End("unknown", deleted_at, f"the {self.kind.name} was deleted") if deleted_at else None

    @cached_property
    def _eviction(self) -> End | None:
        """One from before it had ranks is no loss: it only went back into the queue."""
        if self.workload is None or not self._has_ranks:
            return None
        disturbed = self.bereft or self._rank_deleted_without_reason
        if not disturbed and condition_of(self.workload, "Evicted").get("status") != "True":
            return None
        births = (time_of(pod.document["metadata"]["creationTimestamp"]) for pod in self._opened)
        since = min(filter(None, births), default=None)
        all_placed = all(rank.nodes for rank in self._opened_ranks)
        return Admission(self.workload).eviction_since(since, all_placed=all_placed)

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
        return self.recorded or bool(self._opened)

    @property
    def _size(self) -> int:
        ranks = self.parent["metadata"].get("annotations", {}).get(RANKS, "")
        return int(ranks) if ranks.isdecimal() else 1

    @property
    def _finished(self) -> Document:
        return self._holds("Failed") or self._holds(self.kind.success)

    @property
    def _finished_at(self) -> datetime | None:
        return time_of(self._finished.get("lastTransitionTime"))

    def _holds(self, kind: str) -> Document:
        condition = condition_of(self.parent, kind)
        return condition if condition.get("status") == "True" else {}
