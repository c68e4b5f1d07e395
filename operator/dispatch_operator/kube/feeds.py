"""Keeps a cache current: one listing, and then watches that go on from the listing's version."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from http import HTTPStatus

from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import LACKS, Cluster
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

WATCH_SECONDS = 60
"""Short, because a connection that has died in silence is noticed only when its watch fails to end."""
_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 5
_FAILURES_BEFORE_LISTING = 3
_GRACE_SECONDS = 10


class Health:
    """Whether a watch is open. A short gap does not count, and nor does a watch that breaks as soon as it opens."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._open_since = math.inf
        self._worked_at = -math.inf

    @property
    def good(self) -> bool:
        return self.steady or self._clock() - self._worked_at < _GRACE_SECONDS

    @property
    def steady(self) -> bool:
        return self._clock() - self._open_since >= _PAUSE_SECONDS

    def opened(self) -> None:
        self._open_since = self._clock()

    def closed(self) -> None:
        if self.steady:
            self._worked_at = self._clock()
        self._open_since = math.inf


class Feed:
    """One kind in one namespace, or in all of them. The watch opens as soon as the listing's first page has come."""

    can_resume = True

    def __init__(self, cluster: Cluster, watch: Watch, namespace: str | None) -> None:
        self.watch = watch
        self.name = watch.resource.plural + (f" in {namespace}" if namespace else "")
        self.begun = asyncio.Event()
        """Set while the watch has a version to start from."""
        self.listed = asyncio.Event()
        """Set once the first listing is in the cache, or has shown that an optional kind is lacking."""
        self.listing_failed = False
        self.health = Health()
        self._cluster = cluster
        self._cache = cluster.cache(watch)
        self._namespace = namespace
        self._version = ""
        self._needs_listing = asyncio.Event()
        self._needs_listing.set()

    async def run(self, *, starting: bool = False) -> None:
        """Outlasts any failure, except that with `starting` a refusal of the first listing means a wrong setup."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_watching())
            while await self._needs_listing.wait():
                self._needs_listing.clear()
                if pause := await self._list(starting=starting and not self.listed.is_set()):
                    self._needs_listing.set()
                    await asyncio.sleep(pause)

    async def _list(self, *, starting: bool) -> float | None:
        """Returns how soon to try again, if that is needed."""
        try:
            async with self._cache.listing:
                found = await self._cluster.list_into_cache(self.watch, self._namespace, self._begin)
        except ApiError as error:
            if starting and error.status == HTTPStatus.NOT_FOUND:
                raise ApiError(
                    error.status, f"the cluster has no {self.watch.resource.plural}; apply the CRDs"
                ) from None
            if starting and error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            self.listing_failed = True
            log.warning("Cannot list %s yet: %s", self.name, error)
            return _PAUSE_SECONDS
        self.listed.set()
        return None if found else _LONGEST_PAUSE_SECONDS

    def _begin(self, version: str) -> None:
        if not self.begun.is_set():
            self._version = version
            self.begun.set()

    async def _keep_watching(self) -> None:
        failures = 0
        while await self.begun.wait():
            began = time.monotonic()
            try:
                await self._watch(self._version)
                failures = 0
            except ApiError as error:
                failures = 1 if self.health.steady else failures + 1
                self._failed(error, failures)
            self.health.closed()
            pause = min(_PAUSE_SECONDS * max(failures, 1), _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(began + pause - time.monotonic())

    async def _watch(self, since: str) -> None:
        """Returns when the server ends the watch."""
        watch, opened = self.watch, self.health.opened
        async for event in self._cluster.api.unlimited().changes(
            watch.resource, self._namespace, watch.selector, since, seconds=WATCH_SECONDS, opened=opened
        ):
            self._take(event)
            self._version = event["object"]["metadata"]["resourceVersion"]

    def _take(self, event: Document) -> None:
        if event["type"] != "BOOKMARK":
            self._cache.take(event["object"], deleted=event["type"] == "DELETED")

    def _failed(self, error: ApiError, failures: int) -> None:
        lacking = self.watch.optional and error.status in LACKS
        # The server may be unable to serve this one version, and say so with any status.
        stuck = failures % _FAILURES_BEFORE_LISTING == 0
        if error.status == HTTPStatus.GONE or lacking or stuck or not self.can_resume:
            self.begun.clear()
            self._needs_listing.set()
        routine = lacking or (failures == 1 and error.status in (0, HTTPStatus.GONE))
        log.log(logging.DEBUG if routine else logging.WARNING, "Cannot watch %s for now: %s", self.name, error)
