"""A feed whose watch is run by kopf. That costs much more for each event, so it suits a kind with few objects."""

import asyncio
import itertools
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

import aiohttp
import kopf

from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.feeds import WATCH_SECONDS, Feed
from dispatch_operator.kube.resources import Document

_SILENT_SECONDS = WATCH_SECONDS + 30


class KopfFeed(Feed):
    """kopf is stopped at its watch's first failure and started anew, since some failures would end it for good."""

    # kopf may hand events over out of order, so none of them is a safe place to go on from.
    can_resume = False

    def __init__(self, cluster: Cluster, watch: Watch, take_signals: Callable[[], None]) -> None:
        """The kind must be cluster-scoped. `take_signals` puts back the handlers that kopf replaces as it starts."""
        super().__init__(cluster, watch, None)
        self._take_signals = take_signals

    async def _watch(self, since: str) -> None:
        link = _Link(self, since)
        async with self._cluster.api.new_session(link.send) as session:
            tasks = await self._start(session)
            self._take_signals()
            try:
                # Not kopf.operator(), which on its way out cancels every task that was started after it.
                ended, _ = await asyncio.wait([link.failure, *tasks], return_when=asyncio.FIRST_COMPLETED)
            finally:
                link.close()
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        if link.failure in ended:
            raise link.failure.result()
        errors = [task.exception() for task in ended if not task.cancelled()]
        raise ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, f"kopf stopped with {next(filter(None, errors), None)!r}")

    async def _start(self, session: aiohttp.ClientSession) -> list[asyncio.Future[Any]]:
        registry, settings, resource = kopf.OperatorRegistry(), kopf.OperatorSettings(), self.watch.resource
        settings.posting.enabled = False
        # It would otherwise watch every CRD and namespace, and need the right to.
        settings.scanning.disabled = True
        settings.networking.error_backoffs = itertools.repeat(1)
        # So that it makes no listing of its own.
        settings.watching.initial_streaming = True
        settings.watching.server_timeout = WATCH_SECONDS
        # It would otherwise kill the process ten minutes after it was stopped.
        settings.process.ultimate_exiting_timeout = None

        @kopf.on.login(registry=registry)
        async def log_in(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=self._cluster.api.server, aiohttp_session=session)

        @kopf.on.event(resource.group, resource.version, resource.plural, registry=registry)
        async def update(event: kopf.RawEvent, **_: Any) -> None:
            self._take(cast(Document, event))

        return list(await kopf.spawn_tasks(registry=registry, settings=settings, standalone=True, clusterwide=True))


class _Link:
    """Sits in kopf's session. It starts the watch at our listing's version, and sees it open or fail."""

    def __init__(self, feed: Feed, since: str) -> None:
        self._health = feed.health
        self._since = since
        self._began = False
        self._loop = asyncio.get_running_loop()
        self.failure: asyncio.Future[ApiError] = self._loop.create_future()
        self._silence = self._expect_watch()

    async def send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if "watch" not in request.url.query:
            return await send(request)
        self._health.closed()
        if "resourceVersion" not in request.url.query:
            if self._began:
                # kopf starts over after a 410, and would never hear of what was deleted meanwhile.
                self._fail(HTTPStatus.GONE, "its version is too old")
            url = request.url.without_query_params("sendInitialEvents", "resourceVersionMatch")
            request.url, self._began = url.update_query(resourceVersion=self._since), True
        try:
            response = await send(request)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._fail(0, f"the API server did not answer ({error})")
            raise
        if response.ok:
            self._health.opened()
            self._silence.cancel()
            self._silence = self._expect_watch()
        else:
            self._fail(response.status, f"HTTP {response.status} {response.reason}")
        return response

    def close(self) -> None:
        self._silence.cancel()

    def _expect_watch(self) -> asyncio.TimerHandle:
        return self._loop.call_later(_SILENT_SECONDS, self._fail, HTTPStatus.GATEWAY_TIMEOUT, "kopf opened no watch")

    def _fail(self, status: int, message: str) -> None:
        if not self.failure.done():
            self.failure.set_result(ApiError(status, message))
