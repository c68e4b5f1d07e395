"""The proxy, with control over the watches that go through it."""

import asyncio
import json
from collections import Counter

from aiohttp import web

from harness.proxy import Proxy


def refusal(status):
    return status, {"kind": "Status", "code": status, "message": "the test refuses it"}


def error_event(status):
    return 200, {"type": "ERROR", "object": refusal(status)[1]}


class WatchProxy(Proxy):
    """Its counters go by the plural of the kind."""

    def __init__(self, kube, kubeconfig):
        self.listings, self.held, self.forwarded = Counter(), Counter(), Counter()
        self.versions = []
        """The version that each watch asked to start from."""
        self.pages_held = False
        """Whether a listing gets only its first page, of one object."""
        self._holding, self._failure, self._times, self._failed = False, None, 0, Counter()
        self._open = set()
        super().__init__(kube, kubeconfig)

    def cut(self):
        self._loop.call_soon_threadsafe(lambda: [transport.close() for transport in self._open])

    def hold(self):
        """No watch gets an answer until `resume`."""
        self._holding = True
        self.cut()

    def resume(self, failure=None, times=0):
        """Each kind's next few watches get this status and body."""
        self._failure, self._times, self._failed = failure, times, Counter()
        self._holding = False

    async def _handle(self, request):
        kind = request.path.rpartition("/")[2]
        if "watch" not in request.query:
            whole = "limit" in request.query and "Metadata" not in request.headers.get("Accept", "")
            whole = whole and "=" not in request.query.get("labelSelector", "")
            self.listings[kind] += whole
            if whole and self.pages_held and kind in ("dispatchjobs", "pods"):
                while self.pages_held and "continue" in request.query:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                request = request.clone(rel_url=request.rel_url.update_query(limit=1 if self.pages_held else 500))
            return await super()._handle(request)
        self.versions.append(request.query.get("resourceVersion"))
        self.held[kind] += self._holding
        while self._holding:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if self._failed[kind] < self._times:
            self._failed[kind] += 1
            status, body = self._failure
            return web.Response(status=status, text=json.dumps(body) + "\n", content_type="application/json")
        self.forwarded[kind] += 1
        self._open.add(transport := request.transport)
        try:
            return await super()._handle(request)
        finally:
            self._open.discard(transport)
