"""What `decide` is given besides the record: the job as asked for, and what was observed."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.names import FINALIZER, short_hash
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core.planner import refusal
from dispatch_operator.core.port import Found, JobRef, Reply
from dispatch_operator.core.site import Site


def read_spec(document: object) -> JobSpec | Refusal:
    try:
        return read(JobSpec, document, "spec")
    except UnreadableError as error:
        return refusal("Invalid", 1, str(error))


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

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        metadata, spec = document["metadata"], document.get("spec") or {}
        frozen = {key: value for key, value in spec.items() if key not in JobSpec.EDITABLE}
        answers = []
        for answer in spec.get("answers") or ():
            # The CRD refuses every answer that this could not read.
            with suppress(UnreadableError):
                answers.append(read(Answer, answer, "answer"))
        return cls(
            ref=JobRef(metadata["namespace"], metadata["name"], metadata["uid"]),
            generation=metadata["generation"],
            spec=read_spec(frozen),
            spec_hash=short_hash(json.dumps(frozen, sort_keys=True), 20),
            cancel=spec.get("cancel") is True,
            answers=answers,
            deleting="deletionTimestamp" in metadata,
            protected=FINALIZER in metadata.get("finalizers", ()),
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
