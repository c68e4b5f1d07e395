"""What `decide` asks for. No effect runs before the record that justifies it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.port import Object, Request


@dataclass(frozen=True)
class Create:
    request: Request


@dataclass(frozen=True)
class Open:
    target: Object


@dataclass(frozen=True)
class Stop:
    target: Object


@dataclass(frozen=True)
class Release:
    target: Object


@dataclass(frozen=True)
class Protect:
    """Puts our finalizer on the job, or takes it off."""

    wanted: bool


@dataclass(frozen=True)
class Announce:
    """Stores an Event. Its name derives from `key`, so a repeat changes nothing."""

    key: str
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Deliver:
    key: str
    message: str


Effect = Create | Open | Stop | Release | Protect | Announce | Deliver


@dataclass(frozen=True)
class Decision:
    record: JobStatus
    effects: Sequence[Effect]
    wake_at: datetime | None
    lost: Object | None
    """The object whose loss this records. A loss is final, so the caller looks again before storing it."""
    confirm: bool = False
    """Whether anything else in it is too weighty to rest on a cache, and calls for that second look."""
