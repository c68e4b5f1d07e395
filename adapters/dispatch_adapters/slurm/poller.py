"""Runs one squeue in each poll period, and shares its listing among all of a backend's jobs."""

import asyncio
import math
import time

from dispatch_adapters.slurm import queries
from dispatch_adapters.slurm.queries import Listing
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import BackendError, JobKey

# Polling stops after this long without use. It is longer than the operator's resync, which visits every unsettled job.
_IDLE_SECONDS = 600
# This limit holds even when callers ask for fresh listings.
_MAX_QUERIES_PER_PERIOD = 5


class Poller:
    """It runs on timers, not as a task, so that there is nothing to shut down."""

    def __init__(self, shell: Shell, period: float, wake: Wake) -> None:
        self._shell = shell
        self._period = period
        self._wake = wake
        self._watched: set[JobKey] = set()
        self._wake_after_query: set[JobKey] = set()
        self._listing: Listing | None = None
        self._failure: str | None = None
        self._asked_at = self._answered_as_of = self._used_at = self._changed_at = -math.inf
        self._query: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def listing(self, *, fresh: bool = False) -> Listing:
        """With `fresh`, the listing comes from a query that began after this method was entered."""
        now = time.monotonic()
        # While polling runs, the last listing is recent enough, so callers need not wait for a slow query.
        polled = self._watched and self._answered_as_of > -math.inf and now - self._used_at < _IDLE_SECONDS
        oldest = now if fresh else -math.inf if polled else now - self._period
        self._used_at = now
        while self._answered_as_of < oldest:
            await asyncio.shield(self._start())
        if self._failure or self._listing is None:
            raise BackendError(self._failure)
        return self._listing

    def watch(self, key: JobKey) -> None:
        """Wakes the key whenever its rows change, or the queries start or stop failing."""
        self._watched.add(key)
        if not (self._timer or self._query):
            self._schedule(self._period)

    def wake_after_query(self, key: JobKey) -> None:
        """Wakes the key after the next query, even if its rows are the same."""
        self._wake_after_query.add(key)

    def poll_soon(self) -> None:
        """Brings the next query forward, so that a change that we made shows soon."""
        self._changed_at = time.monotonic()
        self._schedule(self._period / _MAX_QUERIES_PER_PERIOD)

    def _schedule(self, delay: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + delay:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(delay, self._tick)

    def _tick(self) -> None:
        self._timer = None
        if time.monotonic() - max(self._used_at, self._changed_at) > _IDLE_SECONDS:
            self._watched.clear()
            self._shell.close()
        else:
            self._start()

    def _start(self) -> asyncio.Task[None]:
        if self._query is None:
            self._query = asyncio.create_task(self._run_query())
        return self._query

    async def _run_query(self) -> None:
        try:
            await asyncio.sleep(max(0, self._asked_at + self._period / _MAX_QUERIES_PER_PERIOD - time.monotonic()))
            if self._timer:
                self._timer.cancel()
            self._timer, self._asked_at = None, time.monotonic()
            before, failed = self._listing.rows if self._listing else {}, self._failure is not None
            try:
                self._listing, self._failure = await queries.list_jobs(self._shell, self._listing), None
            except BackendError as error:
                self._failure = str(error)
            self._answered_as_of = self._asked_at
            after = self._listing.rows if self._listing else {}
            requested, self._wake_after_query = self._wake_after_query, set()
            for key in self._watched:
                if key in requested or failed != (self._failure is not None) or before.get(key) != after.get(key):
                    self._wake(key)
        finally:
            self._query = None
        if self._watched:
            self._schedule(self._period)
