"""A batch's jobs: the manifest of one, and what the batch reads back from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from dispatch_operator.api import names
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchPlan
from dispatch_operator.api.history import Attempt
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.batch import script
from dispatch_operator.core.batch.planner import job_spec
from dispatch_operator.core.port import JobRef
from dispatch_operator.core.record import read_record

_LONGEST_PREFIX = 230


def job_name(batch: JobRef, group: int, suffix: int | None) -> str:
    prefix = batch.name if len(batch.name) <= _LONGEST_PREFIX else names.job_label(batch.name)
    return f"{prefix}-{group}" + ("" if suffix is None else f"-p{suffix}")


@dataclass(frozen=True)
class Order:
    """One job to make."""

    batch: JobRef
    spec: BatchSpec
    plan: BatchPlan
    group: int
    pass_number: int
    suffix: int | None
    tasks: Sequence[int]

    @property
    def name(self) -> str:
        return job_name(self.batch, self.group, self.suffix)

    def manifest(self, task_script: str) -> dict[str, Any]:
        """`planOnly` is its gate: it runs nothing until the batch has recorded its UID."""
        batch, resolved = self.batch, self.plan.resolved
        command = ["sh", "-c", task_script, "tasks", script.listing(self.spec, resolved.resources.gpus, self.tasks)]
        # As planned, whatever the backend's defaults have become.
        pinned = {"resources": resolved.resources, "queue": resolved.queue, "time_limit": resolved.time_limit}
        spec = job_spec(self.spec, command, len(self.tasks)).model_copy(update=pinned | {"plan_only": True})
        owner = {"apiVersion": names.API_VERSION, "kind": batch.kind, "name": batch.name, "uid": batch.uid}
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
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        }
        return {"apiVersion": names.API_VERSION, "kind": "DispatchJob", "metadata": metadata, "spec": spec.document()}


@dataclass(frozen=True)
class Call:
    """A job's escalation or hold, which the batch gathers with all others of its topic."""

    topic: str
    target: str
    since: datetime
    detail: str
    open: bool = True


@dataclass(frozen=True)
class Member:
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
    record: JobStatus

    @classmethod
    def from_document(cls, job: Mapping[str, Any]) -> Self:
        metadata, spec = job["metadata"], job["spec"]
        labels, listed = metadata.get("labels", {}), metadata.get("annotations", {}).get(names.TASKS_ANNOTATION, "")
        try:
            record = read_record(job.get("status", {}))
        except UnreadableError as error:
            record = JobStatus(phase="Refused", message=str(error))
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
            record=record,
        )

    @property
    def retained(self) -> bool:
        """Whether it has the batch's finalizer, which keeps its results until they are counted."""
        return names.BATCH_FINALIZER in self.finalizers

    @property
    def accepted(self) -> bool:
        """Whether the scheduler has taken it. Until then none of its tasks can have run."""
        return bool(self.record.executions)

    @property
    def finished(self) -> bool:
        return self.record.outcome is not None and (self.record.reports_final or not self.accepted)

    @property
    def unsuccessful(self) -> list[int]:
        done = script.succeeded(self.record.reports, len(self.tasks), array=self.array)
        return [task for task, success in zip(self.tasks, done, strict=True) if not success]

    @property
    def refusals(self) -> list[Attempt]:
        """The attempts with which it has failed to be accepted."""
        attempts = self.record.submissions[0].attempts if self.record.submissions else ()
        return [attempt for attempt in attempts if attempt.detail]

    @cached_property
    def calls(self) -> Sequence[Call]:
        """Kept, because every pass looks at every job that calls, and there may be thousands."""
        return list(self._calls())

    def _calls(self) -> Iterator[Call]:
        record = self.record
        since = {condition.type: condition.last_transition_time for condition in record.conditions}
        if record.hold and "Held" in since:
            yield Call("held", record.hold.instance, since["Held"], record.hold.detail)
        if record.phase == "Refused" and not self.gated and "Planned" in since:
            yield Call("unplanned", "", since["Planned"], record.message or "")
        for escalation in record.escalations:
            # The batch itself escalates a job that was never accepted.
            told = escalation.kind in ("refused", "failed") and not self.accepted
            if not (told or escalation.abandoned or escalation.overtaken_at):
                topic = escalation.id if escalation.kind == "failed" else escalation.kind
                yield Call(topic, escalation.id, escalation.committed_at, escalation.detail, escalation.open)


def _numbers(text: str) -> Iterator[int]:
    return (int(word) for word in text.split() if word.isdecimal())
