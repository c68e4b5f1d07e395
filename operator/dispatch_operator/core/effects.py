"""What a decision asks for. No effect runs before the record that justifies it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from dispatch_operator.api.status import Record
from dispatch_operator.core.port import Object

R = TypeVar("R", bound=Record)
E = TypeVar("E")
"""The effects that only a job has, or only a batch."""


@dataclass(frozen=True)
class Announce:
    """Stores an Event. Its name derives from `key`, so a repeat changes nothing."""

    key: str
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Deliver:
    """Sends a notice to the operator's delivery target."""

    key: str
    message: str


@dataclass(frozen=True)
class Expire:
    """Deletes the job or batch itself, unless it has changed or the server shows a dependent that needs it."""


@dataclass(frozen=True)
class Deferral(Generic[E]):
    """Says that the new record need not be written yet, because a later decision would come to it again."""

    max_wait: timedelta
    effects: Sequence[E]
    """Those that the stored record already justifies, and that run meanwhile."""


@dataclass(frozen=True)
class Decision(Generic[R, E]):
    record: R
    effects: Sequence[E | Announce | Deliver | Expire]
    wake_at: datetime | None
    needs_fresh_look: bool = False
    """Whether it must not rest on a cache. The reconciler then observes again, without caches, and decides again."""
    lost: Object | None = None
    """The object whose loss it records. The fresh look also reads that object's last output."""
    deferral: Deferral[E] | None = None
