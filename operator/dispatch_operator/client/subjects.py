"""A job or a batch as the cluster holds it, and the calls that get and list them."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.history import Execution
from dispatch_operator.api.names import BATCH_LABEL, GROUP, SHORT_NAMES, VERSION, job_label
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import NAME_RULE, is_object_name
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.client.errors import AmbiguousError, InvalidArgumentError, NotFoundError, UnreadableRecordError
from dispatch_operator.client.records import HoldNotice, ReadResult, read_hold, read_leniently
from dispatch_operator.core.batch.record import read_batch_record
from dispatch_operator.core.effects import R
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.job import places
from dispatch_operator.core.job.record import read_record
from dispatch_operator.core.port import JobRef
from dispatch_operator.core.record import Status
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import BATCHES, JOBS, Document, Resource


@dataclass(frozen=True)
class _Stored(ABC, Generic[R]):
    """`phase`, `result` and `answer_ids` come straight from the document, so they work with any release's values."""

    KIND: ClassVar[Kind]
    RESOURCE: ClassVar[Resource]

    document: Document

    def __str__(self) -> str:
        return f"{SHORT_NAMES[self.KIND]}/{self.ref.name}"

    @property
    def ref(self) -> JobRef:
        metadata = self.document["metadata"]
        return JobRef(metadata["namespace"], metadata["name"], metadata["uid"], self.KIND)

    @property
    def path(self) -> str:
        return self.RESOURCE.path(self.ref.namespace, self.ref.name)

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.document["metadata"]["creationTimestamp"])

    @property
    def spec(self) -> Document:
        """Not validated, so that a job whose spec is refused can still be answered."""
        return self.document.get("spec") or {}

    @property
    def status(self) -> Status:
        return self.document.get("status") or {}

    @property
    def record(self) -> R:
        """The part of status that this release can read."""
        return self._read.record

    @property
    def problem(self) -> str | None:
        """Why `record` is not all of status, or how its parts contradict each other."""
        return self._read.problem

    def can_read(self, *fields: str) -> bool:
        """Whether `record` has everything that is stored in these top-level fields of status."""
        return not any(field in self._read.incomplete for field in fields)

    def unreadable_error(self) -> UnreadableRecordError:
        return UnreadableRecordError(
            f"part of the record of {self} in {self.ref.namespace} cannot be read: {self.problem}. "
            "If the operator is newer, use a plugin of its version"
        )

    @property
    def phase(self) -> str | None:
        return str(phase) if (phase := self.status.get("phase")) else None

    @property
    def result(self) -> str | None:
        """None until it has finished. Just `finished` if the outcome is too damaged to say how."""
        match self.status.get("outcome"):
            case None:
                return None
            case {"result": str(result)} if result:
                return result
            case _:
                return "finished"

    @property
    def answer_ids(self) -> set[str]:
        """The ids of the answers that are recorded."""
        answers = self.status.get("answers")
        entries = answers if isinstance(answers, list) else ()
        return {str(entry["id"]) for entry in entries if isinstance(entry, dict) and "id" in entry}

    @cached_property
    @abstractmethod
    def _read(self) -> ReadResult[R]: ...


class StoredJob(_Stored[JobStatus]):
    KIND, RESOURCE = "DispatchJob", JOBS

    @cached_property
    def _read(self) -> ReadResult[JobStatus]:
        return read_leniently(JobStatus, read_record, self.status)

    @cached_property
    def hold(self) -> HoldNotice | None:
        return read_hold(self.status)

    def held_since(self, hold: HoldNotice) -> datetime:
        return next((c.last_transition_time for c in self.record.conditions if c.type == "Held"), hold.deadline)

    @property
    def numbered_executions(self) -> list[tuple[int, Execution]]:
        """They count from 1, and the oldest may no longer be listed."""
        record = self.record
        return list(enumerate(record.executions, 1 + sum(record.folded.executions.values() if record.folded else ())))

    def resolved_at(self, submission: int) -> Resolved | None:
        """As planned for where the submission went. None if the readable part of the record does not say."""
        record = self.record
        if record.plan is None or not self.can_read("moves"):
            return None
        known = places.fallback_of(record, submission) in (None, *(one.name for one in record.plan.fallbacks))
        return places.resolved_at(record, submission) if known else None


class StoredBatch(_Stored[BatchStatus]):
    KIND, RESOURCE = "DispatchBatch", BATCHES

    @cached_property
    def _read(self) -> ReadResult[BatchStatus]:
        return read_leniently(BatchStatus, read_batch_record, self.status)

    async def jobs(self, api: Api) -> list[Document]:
        listed = api.list(JOBS, self.ref.namespace, f"{BATCH_LABEL}={job_label(self.ref.name)}")
        return [job async for job in listed if owning_batch(job) == self.ref]


Subject = StoredJob | StoredBatch
"""A job or a batch."""
SubjectName = tuple[Kind | None, str]
"""A name, with the kind if that was given."""
S = TypeVar("S", bound=Subject)

_KINDS: tuple[type[Subject], ...] = (StoredJob, StoredBatch)
_PREFIXES: dict[Kind, str] = {"DispatchJob": "dj|dispatchjobs?", "DispatchBatch": "dbatch|dispatchbatch(es)?"}


def parse_name(text: str) -> SubjectName:
    """NAME, dj/NAME or dbatch/NAME, or the long form that `kubectl get -o name` prints."""
    prefix, slash, name = text.rpartition("/")
    group = rf"((\.{VERSION})?\.{re.escape(GROUP)})?"
    kind = next((kind for kind, words in _PREFIXES.items() if re.fullmatch(f"({words}){group}", prefix.lower())), None)
    if slash and not kind:
        fix = "write NAME, dj/NAME or dbatch/NAME"
        raise InvalidArgumentError(f"{text!r} is not a DispatchJob or DispatchBatch; {fix}")
    if not is_object_name(name):
        raise InvalidArgumentError(f"{name!r} must be {NAME_RULE}")
    return kind, name


async def list_subjects(api: Api, namespace: str | None) -> AsyncIterator[Subject]:
    """In every namespace if none is given. A batch's own jobs are left out, since the batch reports for them."""
    for kind in _KINDS:
        async for document in api.list(kind.RESOURCE, namespace):
            if not owning_batch(document):
                yield kind(document)


async def fetch_subject(api: Api, namespace: str, named: SubjectName) -> Subject:
    """A name with no kind may be a job's or a batch's. If both exist, that is an error."""
    kind, name = named
    kinds = [stored for stored in _KINDS if kind in (None, stored.KIND)]
    found = [stored(document) for stored in kinds if (document := await api.get(stored.RESOURCE.path(namespace, name)))]
    if len(found) > 1:
        raise AmbiguousError(f"{name} is both a job and a batch; write {found[0]} or {found[1]}")
    if not found:
        raise NotFoundError(f"there is no {' or '.join(k.KIND for k in kinds)} {name} in the namespace {namespace}")
    return found[0]


async def fetch_again(api: Api, subject: S) -> S:
    document = await api.get(subject.path)
    if document is None:
        raise NotFoundError(f"{subject} was deleted meanwhile")
    if (current := replace(subject, document=document)).ref != subject.ref:
        raise NotFoundError(f"{subject} was replaced meanwhile by a new job of that name, which is left alone")
    return current
