"""What a batch's decision is given, and what it asks for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from dispatch_operator.api.batch import BatchAnswer, BatchSpec, Controls
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.core.batch.grouping import Grouping
from dispatch_operator.core.batch.members import Member, Order
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.effects import Announce, Deliver
from dispatch_operator.core.inputs import read_answers, split_spec
from dispatch_operator.core.port import JobRef, Reply
from dispatch_operator.core.site import Site


@dataclass(frozen=True)
class Batch:
    """The editable fields are read apart, so that a slip in one leaves the rest of a running batch readable."""

    ref: JobRef
    generation: int
    spec: BatchSpec | Refusal
    spec_hash: str
    controls: Controls | str
    """Or what is wrong with them."""
    cancel: bool = False
    answers: Sequence[BatchAnswer] = ()

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        metadata, spec = document["metadata"], document["spec"]
        frozen, spec_hash = split_spec(document, BatchSpec.EDITABLE)
        controls: Controls | str
        try:
            keys = (field.alias for field in Controls.model_fields.values())
            controls = read(Controls, {key: spec.get(key) for key in keys}, "spec")
        except UnreadableError as error:
            controls = str(error)
        return cls(
            ref=JobRef(metadata["namespace"], metadata["name"], metadata["uid"], "DispatchBatch"),
            generation=metadata["generation"],
            spec=read_batch_spec(frozen),
            spec_hash=spec_hash,
            controls=controls,
            cancel=spec.get("cancel") is True or "deletionTimestamp" in metadata,
            answers=read_answers(document, BatchAnswer),
        )


@dataclass(frozen=True)
class BatchObservation:
    groups: Grouping | None = None
    """None if the spec is refused, or the batch has nothing more to submit."""
    site: Site | Refusal | None = None
    members: Sequence[Member] = ()
    """Every job of the batch that is recorded as unfinished, or is retained, unsettled or escalated."""
    gone: Collection[str] = ()
    """Recorded jobs that are proven not to exist."""
    of_group: Callable[[int], Sequence[Member]] = lambda _group: ()
    replies: Mapping[tuple[int, int], Reply] = field(default_factory=dict)
    """How our creates failed, by pass and group."""
    announced: Collection[str] = ()
    delivered: Collection[str] = ()


@dataclass(frozen=True)
class CreateJob:
    order: Order


@dataclass(frozen=True)
class EditJob:
    """Opens, cancels or answers a job."""

    member: Member
    spec: Mapping[str, Any]


@dataclass(frozen=True)
class ReleaseJob:
    member: Member


@dataclass(frozen=True)
class DeleteJob:
    member: Member


BatchEffect = CreateJob | EditJob | ReleaseJob | DeleteJob | Announce | Deliver


@dataclass(frozen=True)
class BatchDecision:
    record: BatchStatus
    effects: Sequence[BatchEffect]
    wake_at: datetime | None
