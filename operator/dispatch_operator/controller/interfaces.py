"""What the reconciler needs from its surroundings. The cluster provides it, and so does the simulator."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Protocol, TypeVar

from dispatch_operator.api.plan import Refusal
from dispatch_operator.core.effects import Announce, Decision, Deliver, E, R
from dispatch_operator.core.expiry import Need
from dispatch_operator.core.inputs import Observation, Subject
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import BackendError, JobKey, JobRef, Reply
from dispatch_operator.core.record import Status
from dispatch_operator.core.unreadable import Leftovers

S = TypeVar("S", bound=Subject)
O = TypeVar("O", bound=Observation)  # noqa: E741


class StaleError(Exception):
    """The job or batch has changed, or gone, since it was read."""


class TooLargeError(BackendError):
    """With this write, the job or batch would be larger than the cluster stores."""


@dataclass(frozen=True)
class Stored(Generic[S]):
    subject: S
    status: Status
    version: str


class Store(Protocol[S]):
    """The jobs, or the batches. A request that fails raises BackendError."""

    def cached(self, key: JobKey) -> Stored[S] | None: ...

    async def read(self, namespace: str, name: str) -> Stored[S] | None:
        """Asks the server, and brings the cache up to date."""

    async def write_status(self, stored: Stored[S], status: Status) -> Stored[S]:
        """Raises StaleError unless it is still at `stored.version`. Wakes its key."""

    async def delete(self, stored: Stored[S]) -> None:
        """Raises StaleError unless it is still at `stored.version`."""

    def needs(self, namespace: str, name: str) -> Collection[Need]:
        """The needs of the cached ones that need something of this name."""

    async def catch_up(self, namespace: str) -> None:
        """Afterwards the cache has every one that the server had when this was called, as it was then or later."""

    async def announce(self, ref: JobRef, event: Announce, /) -> None: ...

    def site(self, backend: str, namespace: str) -> Site | Refusal: ...


class Notifier(Protocol):
    def send(self, ref: JobRef, notice: Deliver, /) -> None:
        """Returns at once. Wakes the key when the notice is delivered."""

    def delivered(self, ref: JobRef, /) -> Collection[str]: ...

    def forget(self, ref: JobRef, keys: Collection[str], /) -> None:
        """These deliveries are in the record."""


class Handler(Protocol[S, R, O, E]):
    """All that differs between reconciling a job and reconciling a batch."""

    @property
    def record_type(self) -> type[R]: ...

    def read_record(self, status: Status, /) -> R:
        """May raise UnreadableError."""

    async def observe(self, subject: S, record: R, now: datetime, to_confirm: Decision[R, E] | None, /) -> O:
        """Changes no job and no object of one. With a decision to confirm, it uses no cache."""

    def decide(self, subject: S, record: R, seen: O, now: datetime, /) -> Decision[R, E]: ...

    async def act(self, stored: Stored[S], effect: E, /) -> Mapping[tuple[int, int], Reply]:
        """Carries out one effect. If that is a create, it returns the reply for the next observation."""

    async def expire(self, stored: Stored[S], /) -> None:
        """Deletes it, unless the server shows a dependent that still needs it."""

    async def leftovers(self, stored: Stored[S], /) -> Leftovers[E]:
        """Takes the place of `observe` while the record cannot be read."""

    def retaining(self, key: JobKey, /) -> Sequence[JobRef]:
        """The jobs or batches under this key, deleted ones too, that something is still retained for."""

    async def release_all(self, owner: JobRef, /) -> None: ...
