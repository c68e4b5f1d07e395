"""What the loop needs from its surroundings. The cluster provides it, and so does the simulator."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from dispatch_operator.api.plan import Address, Refusal
from dispatch_operator.core.batch.grouping import Grouping
from dispatch_operator.core.batch.inputs import Batch, DeleteJob, EditJob, ReleaseJob
from dispatch_operator.core.batch.members import Member, Order
from dispatch_operator.core.effects import Announce, Deliver
from dispatch_operator.core.inputs import Job
from dispatch_operator.core.port import Backend, JobKey, JobRef, Reply
from dispatch_operator.core.site import Site
from dispatch_operator.kube.resources import Document


class StaleError(Exception):
    """The job has changed, or gone, since it was read."""


@dataclass(frozen=True)
class Stored:
    job: Job
    status: Document
    version: str


class Store(Protocol):
    """The jobs. A request that fails raises BackendError."""

    def cached(self, key: JobKey) -> Stored | None: ...

    async def read(self, namespace: str, name: str) -> Stored | None:
        """Asks the server, and brings the cache up to date."""

    async def write_status(self, stored: Stored, status: Document) -> Stored:
        """Raises StaleError unless the job is still at `stored.version`. Wakes the job's key."""

    async def protect(self, stored: Stored, wanted: bool) -> None:
        """Adds or removes our finalizer, on the same condition."""

    async def announce(self, ref: JobRef, event: Announce, /) -> None: ...

    def site(self, backend: str, namespace: str) -> Site | Refusal: ...


@dataclass(frozen=True)
class StoredBatch:
    batch: Batch
    status: Document
    version: str


class BatchStore(Protocol):
    """The batches and their jobs. A request that fails raises BackendError."""

    def cached(self, key: JobKey) -> StoredBatch | None: ...

    async def read(self, namespace: str, name: str) -> StoredBatch | None: ...

    async def put_status(self, ref: JobRef, version: str, status: Document) -> object:
        """Raises StaleError unless the batch is still at this version. Wakes the batch's key."""

    async def announce(self, ref: JobRef, event: Announce, /) -> None: ...

    def site(self, backend: str, namespace: str) -> Site | Refusal: ...

    async def groups(self, batch: Batch, *, wanted: bool) -> Grouping | None:
        """Worked out once and kept, until it is no longer wanted."""

    def members(self, batch: JobRef, group: int | None = None) -> Sequence[Member]:
        """Those of one group, or else all that are retained, unsettled or escalated."""

    async def read_member(self, batch: JobRef, name: str) -> Member | None:
        """Asks the server."""

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        """The batches under this key that have retained jobs."""

    async def create(self, order: Order) -> Reply: ...

    async def change(self, batch: JobRef, effect: EditJob | ReleaseJob | DeleteJob) -> None:
        """Does nothing if the job has changed since it was read: that change wakes the batch."""


class Backends(Protocol):
    def connect(self, address: Address) -> Backend: ...

    def connected(self) -> Sequence[Backend]: ...


class Courier(Protocol):
    def send(self, job: JobRef, notice: Deliver) -> None:
        """Returns at once. Wakes the job's key when the notice is delivered."""

    def delivered(self, job: JobRef) -> Collection[str]: ...

    def forget(self, job: JobRef, keys: Collection[str]) -> None:
        """These deliveries are in the record."""
