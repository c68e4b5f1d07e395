"""What `decide` is given besides the record: the job as asked for, and what was observed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.names import FINALIZER
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core.inputs import Observation, Subject, owning_batch, read_answers, split_spec
from dispatch_operator.core.plan.planner import refusal
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import Found, JobRef


def read_spec(document: object) -> JobSpec | Refusal:
    try:
        return read(JobSpec, document, "spec")
    except UnreadableError as error:
        return refusal("Invalid", 1, str(error))


@dataclass(frozen=True)
class Job(Subject):
    spec: JobSpec | Refusal
    protected: bool = False
    """Whether it has our finalizer."""

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        metadata = document["metadata"]
        frozen, spec_hash = split_spec(document, JobSpec.EDITABLE)
        return cls(
            ref=JobRef(metadata["namespace"], metadata["name"], metadata["uid"]),
            generation=metadata["generation"],
            spec=read_spec(frozen),
            spec_hash=spec_hash,
            cancel=document["spec"].get("cancel") is True,
            answers=read_answers(document, Answer),
            deleting="deletionTimestamp" in metadata,
            protected=FINALIZER in metadata.get("finalizers", ()),
            in_batch=owning_batch(document) is not None,
        )


@dataclass(frozen=True)
class Prerequisite:
    """A job named in `after`, as it is now."""

    uid: str
    result: Result | None


@dataclass(frozen=True)
class JobObservation(Observation):
    site: Site | Refusal | None = None
    """Needed until the job is submitted."""
    prerequisites: Mapping[str, Prerequisite] = field(default_factory=dict)
    cycle: Sequence[str] = ()
    found: Found | None = None
    """None if the backend was not asked, or did not answer."""
    output: Mapping[str, str] = field(default_factory=dict)
    """The last lines of a lost object, by its UID."""
    unknown_setting: str | None = None
    """What the adapter does not understand in the plan's backend settings."""
