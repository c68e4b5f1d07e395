"""What `decide` is given besides the record: the job as asked for, and what was observed."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.names import FINALIZER, GROUP, short_hash
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core.planner import refusal
from dispatch_operator.core.port import Found, JobRef, Reply
from dispatch_operator.core.site import Site

A = TypeVar("A", bound=Answer)


def read_spec(document: object) -> JobSpec | Refusal:
    try:
        return read(JobSpec, document, "spec")
    except UnreadableError as error:
        return refusal("Invalid", 1, str(error))


def owning_batch(job: Mapping[str, Any]) -> JobRef | None:
    for owner in job["metadata"].get("ownerReferences", ()):
        if (owner["apiVersion"].partition("/")[0], owner["kind"]) == (GROUP, "DispatchBatch"):
            return JobRef(job["metadata"]["namespace"], owner["name"], owner["uid"], "DispatchBatch")
    return None


def split_spec(document: Mapping[str, Any], editable: Collection[str]) -> tuple[dict[str, Any], str]:
    """The part of the spec that is frozen at submission, and its hash."""
    frozen = {key: value for key, value in document["spec"].items() if key not in editable}
    return frozen, short_hash(json.dumps(frozen, sort_keys=True), 20)


def read_answers(document: Mapping[str, Any], model: type[A]) -> list[A]:
    answers = []
    for answer in document["spec"].get("answers") or ():
        # The CRD refuses every answer that this could not read.
        with suppress(UnreadableError):
            answers.append(read(model, answer, "answer"))
    return answers


@dataclass(frozen=True)
class Job:
    """`cancel` and `answers` are read apart from the spec, so that they work on a job that is unreadable."""

    ref: JobRef
    generation: int
    spec: JobSpec | Refusal
    spec_hash: str
    cancel: bool = False
    answers: Sequence[Answer] = ()
    deleting: bool = False
    protected: bool = False
    """Whether it has our finalizer."""
    in_batch: bool = False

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
class Observation:
    site: Site | Refusal | None = None
    """Needed until the job is submitted."""
    prerequisites: Mapping[str, Prerequisite] = field(default_factory=dict)
    cycle: Sequence[str] = ()
    found: Found | None = None
    """None if the backend was not asked, or did not answer."""
    trouble: str | None = None
    """Why the backend, or the last effect, failed."""
    replies: Mapping[tuple[int, int], Reply] = field(default_factory=dict)
    """How our creates ended, by submission and attempt."""
    output: Mapping[str, str] = field(default_factory=dict)
    """The last lines of a lost object, by its UID."""
    announced: Collection[str] = ()
    delivered: Collection[str] = ()
