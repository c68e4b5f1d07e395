"""What `decide` is given besides the record: the job as asked for, and what was observed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.names import FINALIZER
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.core.inputs import (
    LastVerdict,
    Observation,
    Subject,
    frozen_spec,
    owning_batch,
    read_answers,
    read_ttl,
    spec_hash,
)
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.plan.planner import plan, refusal
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import TAIL_BYTES, Found, JobRef, Object, Reported, Tail


def read_spec(
    document: object, limits: Limits | None = DEFAULT_LIMITS, metadata: Mapping[str, Any] | None = None
) -> JobSpec | Refusal:
    if limits and (problem := limits.job_problem(document, metadata)):
        return refusal("Invalid", 1, problem)
    try:
        return read(JobSpec, document, "spec")
    except UnreadableError as error:
        return refusal("Invalid", 1, str(error))


@dataclass(frozen=True)
class Job(Subject):
    spec: JobSpec | Refusal
    protected: bool = False
    """Whether it has our finalizer."""
    _verdict: LastVerdict[Plan] = field(default_factory=LastVerdict, init=False, compare=False, repr=False)

    @classmethod
    def from_document(cls, document: Mapping[str, Any], limits: Limits | None = DEFAULT_LIMITS) -> Self:
        metadata = document["metadata"]
        limits = None if "submissions" in document.get("status", ()) else limits
        frozen = frozen_spec(document, JobSpec.EDITABLE)
        spec, (ttl, ttl_problem) = read_spec(frozen, limits, metadata), read_ttl(document)
        if ttl and isinstance(spec, JobSpec):
            spec = spec.model_copy(update={"ttl_after_finished": ttl})
        return cls(
            ref=JobRef(metadata["namespace"], metadata["name"], metadata["uid"]),
            generation=metadata["generation"],
            spec=spec,
            spec_hash="" if limits and isinstance(spec, Refusal) else spec_hash(frozen),
            created=datetime.fromisoformat(at) if (at := metadata.get("creationTimestamp")) else None,
            cancel=document["spec"].get("cancel") is True,
            answers=read_answers(document, Answer),
            deleting="deletionTimestamp" in metadata,
            protected=FINALIZER in metadata.get("finalizers", ()),
            in_batch=owning_batch(document) is not None,
            limits=limits,
            ttl=ttl,
            ttl_problem=ttl_problem,
        )

    def plan(
        self, site: Site | Refusal | None, cycle: Sequence[str], fallback_sites: Sequence[Site | Refusal] = ()
    ) -> Plan | Refusal:
        if isinstance(spec := self.spec, Refusal):
            return spec
        if self.ttl_problem:
            return refusal("Invalid", 1, self.ttl_problem)
        assert site is not None, "an unsubmitted job is observed with its site"
        return self._verdict.get(
            (site, cycle, fallback_sites), lambda: plan(spec, site, cycle, self.limits, fallback_sites)
        )


@dataclass(frozen=True)
class TailsWanted:
    target: Object
    run: int
    size: int = TAIL_BYTES


@dataclass(frozen=True)
class JobObservation(Observation):
    site: Site | Refusal | None = None
    """Needed until the job is submitted."""
    found: Found | None = None
    """None if the latest submission's backend was not asked, or did not answer."""
    output: Mapping[str, str] = field(default_factory=dict)
    """The last lines of a lost object, by its UID."""
    tails: Mapping[tuple[str, int], Sequence[Tail]] = field(default_factory=dict)
    """What was read for a diagnosis, by the object's UID and run."""
    progress: Mapping[str, Reported] | None = None
    """What executions have reported, by their ids. None if the job or its backend has no reports."""
    progress_unread: bool = False
    """Whether the last progress of a rank that has ended could not be read."""
    unknown_setting: str | None = None
    """What the adapter does not understand in the plan's backend settings."""
    helper_called: bool | None = None
    """What the start of a rerun's output says about the checkpoint helper, if anything."""
    result_warning: str | None = None
    """For a batch's job: what is wrong with the results of its tasks."""
    fallback_sites: Sequence[Site | Refusal] = ()
    left: Found = field(default_factory=Found)
    """What the backends that answered have, even if the latest is not one of them."""
    unreached: Collection[str] = ()
    """The names of the backends that did not answer."""
