"""When the API server last came back after a long time without an answer."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

_OUTAGE_SECONDS = 25
"""The server is asked every 10 seconds, so one failed request is no outage."""


class Outages:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._answered: float | None = None
        self._ended_at: datetime | None = None

    def answered(self) -> None:
        self._ended_at, self._answered = self.last_ended_at, self._clock()

    @property
    def last_ended_at(self) -> datetime | None:
        """Now, if an answer is overdue: whoever asks may have been the first to get one."""
        overdue = self._answered is not None and self._clock() - self._answered > _OUTAGE_SECONDS
        return datetime.now(UTC) if overdue else self._ended_at
