"""A batch's jobs: the manifest of one, and what the batch reads back from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Final, Self

from dispatch_operator.api import names
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchPlan
from dispatch_operator.api.history import Attempt
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.batch import script
from dispatch_operator.core.batch.pinning import pinned
from dispatch_operator.core.batch.planner import job_spec
from dispatch_operator.core.job.record import read_record
from dispatch_operator.core.ownership import reference_to
from dispatch_operator.core.port import JobRef
from dispatch_operator.core.record import readable_part

# The two topics that are not a kind of escalation.
HELD: Final = "held"
UNPLANNED: Final = "unplanned"

_LONGEST_PREFIX = 230


def job_name(batch: JobRef, group: int, suffix: int | None) -> str:
    prefix = batch.name if len(batch.name) <= _LONGEST_PREFIX else names.job_label(batch.name)
    return f"{prefix}-{group}" + ("" if suffix is None else f"-p{suffix}")


@dataclass(frozen=True)
class NewJob:
    """One job to make."""

    batch: JobRef
    spec: BatchSpec
    plan: BatchPlan
    group: int
    pass_number: int
    suffix: int | None
    tasks: Sequence[int]
    earlier: Sequence[str] = ()
    """The UIDs of the jobs that may have checkpoints of its tasks, newest first."""

    @property
    def name(self) -> str:
        return job_name(self.batch, self.group, self.suffix)

    def manifest(self, task_script: str) -> dict[str, Any]:
        """`planOnly` is its gate: it runs nothing until the batch has recorded its UID."""
        batch, resolved = self.batch, self.plan.resolved
        listing = script.earlier_line(self.earlier) + script.listing(self.spec, resolved.resources.gpus, self.tasks)
        command = ["sh", "-c", task_script, "tasks", listing]
        spec = pinned(job_spec(self.spec, command, len(self.tasks)).document(), self.plan.document())
        spec["planOnly"] = True
        labels = {
            names.BATCH_LABEL: names.job_label(batch.name),
            names.GROUP_LABEL: str(self.group),
            names.PASS_LABEL: str(self.pass_number),
        }
        metadata = {
            "name": self.name,
            "labels": labels,
            "annotations": {names.TASKS_ANNOTATION: " ".join(map(str, self.tasks))},
            "finalizers": [names.BATCH_FINALIZER],
            "ownerReferences": [reference_to(batch) | {"controller": True, "blockOwnerDeletion": True}],
        }
        return {"apiVersion": names.API_VERSION, "kind": "DispatchJob", "metadata": metadata, "spec": spec}


@dataclass(frozen=True)
class ChildNotice:
    """A job's escalation or hold. The batch raises one escalation for all notices with the same topic."""

    topic: str
    """HELD, UNPLANNED, or the escalation's kind. `failed` keeps its cause, as in `failed:node-lost`."""
    target: str
    since: datetime
    detail: str
    open: bool = True


@dataclass(frozen=True)
class ChildJob:
    name: str
    uid: str
    version: str
    group: int
    pass_number: int
    tasks: Sequence[int]
    array: bool
    gated: bool
    cancelled: bool
    deleting: bool
    finalizers: Sequence[str]
    answers: Sequence[Mapping[str, Any]]
    accepted: bool
    """Whether the scheduler has taken it. Until then none of its tasks can have run."""
    record: JobStatus
    readable: bool
    """If not, `record` is only the part that can be read."""

    @classmethod
    def from_document(cls, job: Mapping[str, Any]) -> Self:
        metadata, spec = job["metadata"], job["spec"]
        labels, listed = metadata.get("labels", {}), metadata.get("annotations", {}).get(names.TASKS_ANNOTATION, "")
        status = job.get("status", {})
        try:
            record, readable = read_record(status), True
        except UnreadableError:
            record, readable = readable_part(JobStatus, status), False
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            group=next(_numbers(labels.get(names.GROUP_LABEL, "")), -1),
            pass_number=next(_numbers(labels.get(names.PASS_LABEL, "")), -1),
            tasks=list(_numbers(listed)),
            array=spec.get("array") is True,
            gated=spec.get("planOnly") is True,
            cancelled=spec.get("cancel") is True,
            deleting="deletionTimestamp" in metadata,
            finalizers=metadata.get("finalizers", ()),
            answers=spec.get("answers", ()),
            # An execution that gave its nodes back is no longer on record.
            accepted=bool(status.get("executions")) or any(s.placement for s in record.submissions),
            record=record,
            readable=readable,
        )

    @property
    def retained(self) -> bool:
        """Whether it has the batch's finalizer, which keeps its results until they are counted."""
        return names.BATCH_FINALIZER in self.finalizers

    @property
    def finished(self) -> bool:
        """Whether its results are final."""
        if not self.readable:
            return self.record.is_true("Settled")
        return self.record.outcome is not None and (self.record.reports_final or not self.record.executions)

    @property
    def unsuccessful(self) -> list[int]:
        done = script.succeeded(self.record.reports, len(self.tasks), array=self.array)
        return [task for task, success in zip(self.tasks, done, strict=True) if not success]

    @property
    def refusals(self) -> list[Attempt]:
        """The attempts of its first submission that the scheduler refused or did not answer."""
        attempts = self.record.submissions[0].attempts if self.record.submissions else ()
        return [attempt for attempt in attempts if attempt.detail]

    @cached_property
    def notices(self) -> Sequence[ChildNotice]:
        """Cached, because every decision looks at every job that has a notice, and there may be thousands."""
        return list(self._notices())

    def _notices(self) -> Iterator[ChildNotice]:
        record = self.record
        since = {condition.type: condition.last_transition_time for condition in record.conditions}
        if record.hold and "Held" in since:
            yield ChildNotice(HELD, record.hold.instance, since["Held"], record.hold.detail)
        if record.phase == "Refused" and self.readable and not self.gated and "Planned" in since:
            yield ChildNotice(UNPLANNED, "", since["Planned"], record.message or "")
        for escalation in record.escalations:
            # The batch itself escalates a job that was never accepted.
            raised_by_batch = escalation.kind in ("refused", "failed") and not self.accepted
            if escalation.in_force and not raised_by_batch:
                topic = escalation.id if escalation.kind == "failed" else escalation.id.partition(":")[0]
                yield ChildNotice(topic, escalation.id, escalation.committed_at, escalation.detail, escalation.open)


def _numbers(text: str) -> Iterator[int]:
    return (int(word) for word in text.split() if word.isdecimal())
