"""The order in which the operator starts: it lists, lets new jobs begin meanwhile, and contends for the Lease.

After a rewind of the API server it lists again, with no head start.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from dispatch_operator.controller.head_start import HeadStart
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.leadership import Election
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.feeds import Feed
from dispatch_operator.kube.resources import JOBS, PODS

log = logging.getLogger(__name__)


class Startup:
    def __init__(self, cluster: Cluster) -> None:
        self.started = asyncio.Event()
        """Set once new jobs may begin."""
        self.listed = asyncio.Event()
        """Set while the caches are full. At any other time, only what the head start allows is reconciled."""
        self._cluster = cluster
        self._feeds: list[Feed] = []
        self._head_start: HeadStart | None = None

    def may_start(self, job: JobKey) -> bool:
        return self.listed.is_set() or (self._head_start is not None and self._head_start.allows(job))

    def why_unready(self) -> str | None:
        if not self.listed.is_set():
            return "still listing"
        closed = [feed.name for feed in self._feeds if not (feed.watch.optional or feed.health.good)]
        return f"not watching {', '.join(closed)}" if closed else None

    async def follow(
        self,
        new_feed: Callable[[Watch, str | None], Feed],
        on_head_start: Callable[[], None],
        on_listed: Callable[[], None],
    ) -> None:
        """Fills the caches and keeps them current. After a rewind it starts over."""
        cluster = self._cluster
        while True:
            starting = not self.started.is_set()
            self._feeds = [new_feed(watch, scope) for watch in cluster.caches for scope in cluster.scopes(watch)]
            tasks = [asyncio.create_task(feed.run(starting=starting)) for feed in self._feeds]
            tasks.append(asyncio.create_task(self._until_rewound(on_head_start, on_listed, starting=starting)))
            try:
                for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    task.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            for cache in cluster.caches.values():
                cache.forget_versions()

    async def lead(self, election: Election | None, leading: asyncio.Event) -> None:
        """Holds the Lease, if there is one, except while a listing keeps failing."""
        await self.started.wait()
        if election is None:
            leading.set()
            return
        # A standby that has listed already can do more, so it gets two tries at the Lease first.
        with suppress(TimeoutError):
            async with asyncio.timeout(election.settings.seconds / 3):
                await self.listed.wait()
        while True:
            async with asyncio.TaskGroup() as group:
                contending = group.create_task(election.run())
                while not any(feed.listing_failed and not feed.listed.is_set() for feed in self._feeds):  # noqa: ASYNC110
                    await asyncio.sleep(1)
                contending.cancel()
            log.warning("Leaving the Lease to others until everything is listed")
            leading.clear()
            await election.resign()
            await self.listed.wait()

    async def _until_rewound(
        self, on_head_start: Callable[[], None], on_listed: Callable[[], None], *, starting: bool
    ) -> None:
        cluster = self._cluster
        if starting:
            for feed in self._feeds:
                await (feed.begun if feed.watch.resource in (JOBS, PODS) else feed.listed).wait()
            self._head_start = HeadStart(cluster.cache(JOB_WATCH))
            on_head_start()
            self.started.set()
            log.info("Watching %s", ", ".join(cluster.namespaces) or "all namespaces")
        for feed in self._feeds:
            await feed.listed.wait()
        for cache in cluster.caches.values():
            cache.drop_unconfirmed()
        if not starting:
            # Clear this last: a request that was already under way may set it again for the same rewind.
            cluster.rewound.clear()
        self._head_start = None
        self.listed.set()
        on_listed()
        log.info("Listed %d jobs", len(cluster.cache(JOB_WATCH).all()))
        await cluster.rewound.wait()
        log.warning("The API server has gone back to an earlier state, so everything is listed again")
        self.listed.clear()
