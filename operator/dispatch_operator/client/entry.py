"""`Client`: plans, submits and finds jobs and batches, for programs and notebooks."""

import os
from collections.abc import Sequence
from typing import overload

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan
from dispatch_operator.client import blocking, submission
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClientError, InvalidArgumentError
from dispatch_operator.client.handles import Batch, Job
from dispatch_operator.client.manifests.drafts import LIMITS_VARIABLE
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.client.manifests.sources import Source, read_all, read_one
from dispatch_operator.client.subjects import StoredBatch, Subject, fetch_subject, parse_name
from dispatch_operator.client.submission import Proposal
from dispatch_operator.client.upload import Archive
from dispatch_operator.client.waiting import warn
from dispatch_operator.core.plan.limits import Limits
from dispatch_operator.kube.api import Api

Path = str | os.PathLike[str]


class Client:
    """Every method blocks. One client may be shared by threads, and needs no closing."""

    def __init__(
        self, namespace: str | None = None, context: str | None = None, kubeconfig: Path | None = None
    ) -> None:
        """The defaults are kubectl's as they are now: a later `kubectl config use-context` does not move it."""
        path = None if kubeconfig is None else os.fspath(kubeconfig)
        self._connection = Connection(namespace, context, path, namespace_option="namespace=").pinned()
        self._namespace = self._connection.namespace
        try:
            self._limits = Limits.parse(os.environ.get(LIMITS_VARIABLE, "").split())
        except ValueError as error:
            raise InvalidArgumentError(f"{LIMITS_VARIABLE}: {error}") from None

    def __repr__(self) -> str:
        return f"Client(namespace={self.namespace!r}, context={self._connection.context!r})"

    @property
    def namespace(self) -> str:
        return self._namespace

    def plan(
        self, source: Source, *, name: str | None = None, upload: Path | None = None, upload_url: str | None = None
    ) -> Plan:
        """What the operator would decide. It creates nothing, and raises RefusedError as `submit` would."""
        packed = _packed([read_one(source, name, warn)], upload, upload_url)
        [proposal] = blocking.run(self._connection.call(lambda api: self._propose(api, packed)))
        return proposal.plan()

    @overload
    def submit(
        self, source: JobSpec, *, name: str | None = None, upload: Path | None = None, upload_url: str | None = None
    ) -> Job: ...

    @overload
    def submit(
        self, source: BatchSpec, *, name: str | None = None, upload: Path | None = None, upload_url: str | None = None
    ) -> Batch: ...

    @overload
    def submit(
        self, source: Source, *, name: str | None = None, upload: Path | None = None, upload_url: str | None = None
    ) -> Job | Batch: ...

    def submit(
        self, source: Source, *, name: str | None = None, upload: Path | None = None, upload_url: str | None = None
    ) -> Job | Batch:
        """Creates a job or batch from a model, a file, or a dict that is a manifest or just its spec.

        The folder `upload` becomes the working directory of every rank. If it is too large for the cluster, it goes
        to the bucket `upload_url`.
        """
        [handle] = self._submit([read_one(source, name, warn)], upload, upload_url)
        return handle

    def submit_all(
        self, source: Source, *, upload: Path | None = None, upload_url: str | None = None
    ) -> list[Job | Batch]:
        """Creates every job and batch of a file or a folder, in order. If one is refused, none is created."""
        return self._submit(read_all(source, warn), upload, upload_url)

    def get(self, name: str) -> Job | Batch:
        """`name` is NAME, dj/NAME or dbatch/NAME."""
        named = parse_name(name)
        return self._handle(blocking.run(self._connection.call(lambda api: fetch_subject(api, self.namespace, named))))

    def _submit(self, manifests: Sequence[Manifest], folder: Path | None, url: str | None) -> list[Job | Batch]:
        packed, begun, created = _packed(manifests, folder, url), list[str](), list[Subject]()

        async def create(api: Api) -> None:
            proposals = await self._propose(api, packed)
            for proposal in proposals:
                proposal.plan()
            for proposal in proposals:
                begun.append(proposal.draft.title)
                created.append(await submission.submit(api, proposal))

        try:
            blocking.run(self._connection.call(create))
        except (ClientError, KeyboardInterrupt) as error:
            if created:
                error.add_note(f"Submitted before this, and left running: {', '.join(map(str, created))}")
            if isinstance(error, KeyboardInterrupt) and len(begun) > len(created):
                error.add_note(f"{begun[-1]} may or may not be submitted")
            raise
        return [self._handle(subject) for subject in created]

    async def _propose(self, api: Api, packed: Sequence[tuple[Manifest, Archive | None]]) -> list[Proposal]:
        return await submission.propose_all(api, self._connection, packed, self._limits)

    def _handle(self, subject: Subject) -> Job | Batch:
        return (Batch if isinstance(subject, StoredBatch) else Job)(self._connection, subject)


def _packed(
    manifests: Sequence[Manifest], folder: Path | None, url: str | None
) -> list[tuple[Manifest, Archive | None]]:
    if folder is None:
        if url is not None:
            raise InvalidArgumentError("upload_url is where a large upload goes; name the folder with upload=")
        return [(manifest, None) for manifest in manifests]
    archives = [submission.pack_for(manifest, folder, url) for manifest in manifests]
    for warning in archives[0].warnings:
        warn(warning)
    return list(zip(manifests, archives, strict=True))
