"""What a batch's decision is given besides the record: the batch as asked for, and what was observed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from dispatch_operator.api.batch import BatchAnswer, BatchSpec, Controls
from dispatch_operator.api.batch_status import BatchPlan
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.grouping import Grouping
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.inputs import (
    LastVerdict,
    Observation,
    Subject,
    frozen_spec,
    read_answers,
    read_ttl,
    spec_hash,
)
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits, stored_size
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import JobRef


@dataclass(frozen=True)
class Batch(Subject):
    """The editable fields are read apart, so that a mistake in one leaves the rest of a running batch readable."""

    spec: BatchSpec | Refusal
    controls: Controls | str
    """Or what is wrong with them."""
    answers: Sequence[BatchAnswer] = field(default=(), kw_only=True)
    spec_size: int = 0
    verdict: LastVerdict[BatchPlan] = field(default_factory=LastVerdict, init=False, compare=False, repr=False)
    """By the sites that it was planned for."""

    @classmethod
    def from_document(cls, document: Mapping[str, Any], limits: Limits | None = DEFAULT_LIMITS) -> Self:
        metadata, spec = document["metadata"], document["spec"]
        limits = None if "startedAt" in document.get("status", ()) else limits
        frozen = frozen_spec(document, BatchSpec.EDITABLE)
        readable = read_batch_spec(frozen, limits, metadata)
        ttl, ttl_problem = read_ttl(document)
        if ttl and isinstance(readable, BatchSpec):
            readable = readable.model_copy(update={"ttl_after_finished": ttl})
        refused = limits and isinstance(readable, Refusal)
        controls: Controls | str
        try:
            keys = (field.alias for field in Controls.model_fields.values())
            controls = read(Controls, {key: spec.get(key) for key in keys}, "spec")
        except UnreadableError as error:
            controls = str(error)
        return cls(
            ref=JobRef(metadata["namespace"], metadata["name"], metadata["uid"], "DispatchBatch"),
            generation=metadata["generation"],
            spec=readable,
            spec_hash="" if refused else spec_hash(frozen),
            spec_size=0 if refused else stored_size(frozen),
            limits=limits,
            ttl=ttl,
            ttl_problem=ttl_problem,
            controls=controls,
            cancel=spec.get("cancel") is True,
            deleting="deletionTimestamp" in metadata,
            answers=read_answers(document, BatchAnswer),
        )


@dataclass(frozen=True)
class BatchObservation(Observation):
    groups: Grouping | None = None
    """None if the spec is refused, the batch is planned and does not start, or it has nothing more to submit."""
    sites: Sequence[Site | Refusal] = ()
    """Until the batch starts: the template's backend, and then each fallback's."""
    children: Sequence[ChildJob] = ()
    """Every job of the batch that is recorded as unfinished, or is retained, unsettled or escalated."""
    gone: Collection[str] = ()
    """Recorded jobs that are proven not to exist."""
    upcoming: Mapping[int, Sequence[ChildJob]] = field(default_factory=dict)
    """All the jobs, settled ones too, of each of the groups that are next in line. See `groups_to_observe`."""
