"""Watches the nodes' Leases for as long as a job asks for it, and wakes a job only when its nodes' silence changes."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus

from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import LEASES, Document
from dispatch_operator.kube.silence import ANSWER_GAP, Silence

log = logging.getLogger(__name__)

NAMESPACE = "kube-node-lease"
FORBIDDEN = f"the operator may not list and watch Leases in {NAMESPACE}; have an administrator allow it"

_PAUSE_SECONDS = 1
_FORBIDDEN_PAUSE_SECONDS = 15
_BLIND_SECONDS = 60
_LINGER_SECONDS = 30
"""A job has no pods between two submissions, and what was heard must outlast that."""
_FORGET_SECONDS = 300
"""An unsettled job is looked at every two minutes, so one that has not asked for this long is gone."""


@dataclass(frozen=True)
class Interest:
    after: float
    nodes: Collection[str]
    """Those that the job runs on."""
    awaited: Collection[str]
    """Those whose return it wants to hear of."""
    wake: Callable[[], None]


@dataclass
class _Follower:
    interest: Interest
    asked: float
    told: object


class NodeLeases:
    def __init__(self, api: Api, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._clock = clock
        self._silence = Silence(clock)
        self._followers: dict[str, _Follower] = {}
        self._wanted = asyncio.Event()
        self._wanted_at = -math.inf
        self._lost: set[str] = set()
        self._behind = False
        self._forbidden_since: float | None = None

    @property
    def forbidden(self) -> bool:
        return self._forbidden_since is not None

    def follow(self, job_uid: str, interest: Interest | None) -> None:
        if interest:
            self._followers[job_uid] = _Follower(interest, self._clock(), self._news(interest))
            self._wanted.set()
        else:
            self._followers.pop(job_uid, None)

    def silent_since(self, job_uid: str, node: str) -> datetime | None:
        follower = self._followers.get(job_uid)
        return self._silence.silent_since(node, follower.interest.after) if follower else None

    def is_lost(self, node: str) -> bool:
        """Whether any job has found it silent for too long."""
        return node in self._lost

    def is_back(self, node: str) -> bool:
        """Without the right we would never hear it, but a server that has just started may refuse for a moment."""
        blind = self._forbidden_since is not None and self._clock() >= self._forbidden_since + _BLIND_SECONDS
        return blind or self._silence.is_back(node)

    async def confirm(self, node: str) -> None:
        """Reads the node's Lease afresh. Its silence stands only if the watch has missed nothing."""
        try:
            leases = (await self._read(node))[0]
        except ApiError:
            leases = []
        if not (leases and self._silence.has_seen(leases[0])):
            self._behind = True
            self._silence.interrupt()

    async def run(self, leading: asyncio.Event) -> None:
        while True:
            await self._wanted.wait()
            await leading.wait()
            self._wanted_at = self._clock()
            async with asyncio.TaskGroup() as group:
                listening = group.create_task(self._listen())
                while leading.is_set() and self._clock() < self._wanted_at + _LINGER_SECONDS:  # noqa: ASYNC110
                    await asyncio.sleep(self._tell())
                listening.cancel()
            self._silence, self._lost = Silence(self._clock), set()
            if not self._followers:
                self._wanted.clear()

    def _tell(self) -> float:
        """Wakes each job for which there is news. Returns the seconds until there may be more."""
        now, pause, self._lost = self._clock(), float(_PAUSE_SECONDS), set()
        self._followers = {uid: one for uid, one in self._followers.items() if now < one.asked + _FORGET_SECONDS}
        for follower in self._followers.values():
            self._wanted_at, interest = now, follower.interest
            for node in interest.nodes:
                self._silence.look_for_many(node)
                if (due := self._silence.due(node, interest.after)) > now:
                    pause = min(pause, due - now)
            if (news := self._news(interest)) != follower.told:
                follower.told = news
                interest.wake()
        return pause

    def _news(self, interest: Interest) -> object:
        silent = {node for node in interest.nodes if self._silence.silent_since(node, interest.after)}
        self._lost |= silent
        return silent, set(filter(self.is_back, interest.awaited)), self.forbidden

    async def _listen(self) -> None:
        while True:
            try:
                version = await self._list()
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._stream(version))
                    group.create_task(self._probe())
            except* (ApiError, TimeoutError) as failed:
                self._silence.interrupt()
                refused = any(isinstance(e, ApiError) and e.status == HTTPStatus.FORBIDDEN for e in failed.exceptions)
                if refused and not self.forbidden:
                    log.warning("nodeSilentAfter has no effect: %s", FORBIDDEN)
                    self._forbidden_since = self._clock()
                log.debug("Cannot follow the nodes' Leases: %r", failed.exceptions[0])
            await asyncio.sleep(_FORBIDDEN_PAUSE_SECONDS if self.forbidden else _PAUSE_SECONDS)

    async def _list(self) -> str:
        leases, version = await self._read(None)
        self._behind = False
        self._silence.listed(leases, int(version))
        return version

    async def _stream(self, version: str) -> None:
        while True:
            async for event in self._api.changes(LEASES, NAMESPACE, "", version):
                metadata, self._forbidden_since = event["object"]["metadata"], None
                version = metadata["resourceVersion"]
                if event["type"] == "DELETED":
                    self._silence.deleted(metadata["name"])
                elif event["type"] != "BOOKMARK":
                    self._silence.changed(event["object"])
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _probe(self) -> None:
        """Shows that the server answers and takes writes, and that the watch brings what a read does."""
        leases: list[Document] = []
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            if self._behind:
                raise TimeoutError("the watch has missed a renewal")
            if not all(map(self._silence.has_seen, leases)):
                await asyncio.sleep(ANSWER_GAP / 2)
                self._behind = not all(map(self._silence.has_seen, leases))
            async with asyncio.timeout(ANSWER_GAP):
                leases, version = await self._read(self._silence.latest)
            if not self._behind:
                self._silence.answered(int(version))

    async def _read(self, node: str | None) -> tuple[list[Document], str]:
        """One node's Lease, or all. Unlike a get, a list also gives the version of the whole cluster."""
        leases: list[Document] = []
        version, fields = "0", f"metadata.name={node}" if node else ""
        # Behind a burst of our other requests, it would look as if the server were away.
        async for page in self._api.unlimited().pages(LEASES, NAMESPACE, fields=fields):
            version = page.get("metadata", {}).get("resourceVersion", version)
            leases += page.get("items") or ()
        return leases, version
