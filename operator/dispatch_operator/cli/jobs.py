"""A job or a batch as the cluster holds it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeVar

from pydantic import ValidationError

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.names import BATCH_LABEL, SHORT_NAMES, job_label
from dispatch_operator.api.status import JobStatus, Record
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.cli.terminal import CommandError
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import BATCHES, JOBS, Document, Resource

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class _Stored:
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
    def spec(self) -> Document:
        """Left raw, so that a job whose spec is refused can still be answered."""
        return self.document.get("spec") or {}

    def _read(self, model: type[R]) -> R:
        try:
            return model.model_validate(self.document.get("status") or {})
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            fix = "use a plugin of the operator's version"
            raise CommandError(f"status.{where} of {self} in {self.ref.namespace} cannot be read; {fix}") from None


class StoredJob(_Stored):
    KIND, RESOURCE = "DispatchJob", JOBS

    @cached_property
    def record(self) -> JobStatus:
        return self._read(JobStatus)


class StoredBatch(_Stored):
    KIND, RESOURCE = "DispatchBatch", BATCHES

    @cached_property
    def record(self) -> BatchStatus:
        return self._read(BatchStatus)

    async def jobs(self, api: Api) -> list[Document]:
        listed = api.list(JOBS, self.ref.namespace, f"{BATCH_LABEL}={job_label(self.ref.name)}")
        return [job async for job in listed if owning_batch(job) == self.ref]


Subject = StoredJob | StoredBatch
KINDS: tuple[type[Subject], ...] = (StoredJob, StoredBatch)


async def find(api: Api, namespace: str, name: str) -> StoredJob | None:
    document = await api.get(JOBS.path(namespace, name))
    return StoredJob(document) if document else None


async def fetch(api: Api, namespace: str, name: str) -> StoredJob:
    if job := await find(api, namespace, name):
        return job
    raise CommandError(f"there is no DispatchJob {name} in the namespace {namespace}")


async def fetch_subject(api: Api, namespace: str, named: tuple[Kind | None, str]) -> Subject:
    """A bare name may be a job's or a batch's. If it is both, we do not guess."""
    kind, name = named
    kinds = [stored for stored in KINDS if kind in (None, stored.KIND)]
    found = [stored(document) for stored in kinds if (document := await api.get(stored.RESOURCE.path(namespace, name)))]
    if len(found) > 1:
        raise CommandError(f"{name} is both a job and a batch; write {found[0]} or {found[1]}")
    if not found:
        raise CommandError(f"there is no {' or '.join(k.KIND for k in kinds)} {name} in the namespace {namespace}")
    return found[0]


async def fetch_again(api: Api, job: Subject) -> Subject:
    document = await api.get(job.path)
    if document is None:
        raise CommandError(f"{job} was deleted meanwhile")
    if (current := type(job)(document)).ref != job.ref:
        raise CommandError(f"{job} was replaced meanwhile by a new job of that name, which is left alone")
    return current
