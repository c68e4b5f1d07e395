"""A job as the cluster holds it."""

from dataclasses import dataclass
from functools import cached_property

from pydantic import ValidationError

from dispatch_operator.api.status import JobStatus
from dispatch_operator.cli.terminal import CommandError
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import JOBS, Document


@dataclass(frozen=True)
class StoredJob:
    document: Document

    def __str__(self) -> str:
        return f"dj/{self.ref.name}"

    @property
    def ref(self) -> JobRef:
        metadata = self.document["metadata"]
        return JobRef(metadata["namespace"], metadata["name"], metadata["uid"])

    @property
    def spec(self) -> Document:
        """Left raw, so that a job whose spec is refused can still be answered."""
        return self.document.get("spec") or {}

    @cached_property
    def record(self) -> JobStatus:
        try:
            return JobStatus.model_validate(self.document.get("status") or {})
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            fix = "use a plugin of the operator's version"
            raise CommandError(f"status.{where} of {self} in {self.ref.namespace} cannot be read; {fix}") from None


async def find(api: Api, namespace: str, name: str) -> StoredJob | None:
    document = await api.get(JOBS.path(namespace, name))
    return StoredJob(document) if document else None


async def fetch(api: Api, namespace: str, name: str) -> StoredJob:
    if job := await find(api, namespace, name):
        return job
    raise CommandError(f"there is no DispatchJob {name} in the namespace {namespace}")


async def fetch_again(api: Api, job: StoredJob) -> StoredJob:
    current = await find(api, job.ref.namespace, job.ref.name)
    if current is None:
        raise CommandError(f"{job} was deleted meanwhile")
    if current.ref != job.ref:
        raise CommandError(f"{job} was replaced meanwhile by a new job of that name, which is left alone")
    return current
