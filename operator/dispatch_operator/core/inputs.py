"""What the decision for a job and the decision for a batch are both given, besides the record."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.names import GROUP, short_hash
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.vocabulary import Kind, Result
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.port import JobRef, Reply

A = TypeVar("A", bound=Answer)
P = TypeVar("P", bound=Plan)


class LastVerdict(Generic[P]):
    """Planning a large spec is slow, so its verdict is kept until something that it depends on changes."""

    def __init__(self) -> None:
        self._inputs: object = None
        self._verdict: P | Refusal | None = None

    def known(self, inputs: object) -> P | Refusal | None:
        return self._verdict if inputs == self._inputs else None

    def get(self, inputs: object, plan: Callable[[], P | Refusal]) -> P | Refusal:
        verdict = self.known(inputs) or plan()
        self._inputs, self._verdict = inputs, verdict
        return verdict


@dataclass(frozen=True)
class Subject:
    """A job or a batch. The editable fields are read apart from the spec, so they work even if it is unreadable."""

    ref: JobRef
    generation: int
    _: KW_ONLY
    spec_hash: str
    created: datetime | None = None
    cancel: bool = False
    deleting: bool = False
    answers: Sequence[Answer] = ()
    in_batch: bool = False
    """Whether it is a batch's job. The batch then sends the notices for it."""
    limits: Limits | None = DEFAULT_LIMITS
    """None once it, or its batch, has a submission."""
    ttl: str | None = None
    ttl_problem: str | None = None
    """Why ttlAfterFinished cannot be read."""


@dataclass(frozen=True)
class Prerequisite:
    """A job or a batch named in `after`, as it is now."""

    uid: str
    result: Result | None
    kind: Kind = "DispatchJob"
    outdated: bool = False
    """Whether it is a batch with an edit that may yet change `result`."""
    clash: bool = False
    """Whether the entry is a bare name that one of the other kind has too."""


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What is observed for a job and a batch alike: how our own calls have gone, and its place in a pipeline."""

    error: str | None = None
    """Why this observation is incomplete."""
    trouble: str | None = None
    """Why calls are failing, once they have failed several times in a row."""
    calls_worked: bool = False
    """Whether every call of the last reconcile worked. After a restart neither this nor `trouble` is known."""
    replies: Mapping[tuple[int, int], Reply] = field(default_factory=dict)
    """How our creates ended: by submission and attempt for a job, and by pass and group for a batch."""
    announced: Collection[str] = ()
    delivered: Collection[str] = ()
    prerequisites: Mapping[str, Prerequisite] = field(default_factory=dict)
    """By the entry of `after`. One that does not exist is left out."""
    cycle: Sequence[str] = ()
    needed_by: Sequence[str] = ()
    """With ttlAfterFinished: the dependents that still need it."""


def owning_batch(job: Mapping[str, Any]) -> JobRef | None:
    for owner in job["metadata"].get("ownerReferences", ()):
        if (owner["apiVersion"].partition("/")[0], owner["kind"]) == (GROUP, "DispatchBatch"):
            return JobRef(job["metadata"]["namespace"], owner["name"], owner["uid"], "DispatchBatch")
    return None


def frozen_spec(document: Mapping[str, Any], editable: Collection[str]) -> dict[str, Any]:
    """The part of the spec that is frozen at submission."""
    return {key: value for key, value in document["spec"].items() if key not in editable}


def spec_hash(frozen: Mapping[str, Any]) -> str:
    """The hash is of the stored document and not of the model, so adding a field to the model does not change it."""
    return short_hash(json.dumps(frozen, sort_keys=True), 20)


def read_ttl(document: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """ttlAfterFinished, or else what is wrong with it."""
    if (given := document["spec"].get("ttlAfterFinished")) is None:
        return None, None
    try:
        return read(JobSpec, {"ttlAfterFinished": given}, "spec").ttl_after_finished, None
    except UnreadableError as error:
        return None, str(error)


def read_answers(document: Mapping[str, Any], model: type[A]) -> list[A]:
    answers = []
    for answer in document["spec"].get("answers") or ():
        # The CRD refuses every answer that this could not read.
        with suppress(UnreadableError):
            answers.append(read(model, answer, "answer"))
    return answers
