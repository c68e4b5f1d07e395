"""Reads Events, for what shows in no object's status.

We do not watch them, since few jobs need them. To answer any query the API server reads all of a namespace's Events,
so the jobs of a namespace share one listing.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from weakref import WeakValueDictionary

from dispatch_adapters.kubernetes.conditions import reason_and_message, time_of
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import EVENTS, Document

log = logging.getLogger(__name__)

_NOT_ROUTINE = "involvedObject.kind!=DispatchJob,reason!=Scheduled,reason!=Pulled,reason!=Created,reason!=Started"
_USUAL_WAIT = timedelta(seconds=3)
_POLL = timedelta(seconds=5)
_MAX_WORDS = 1000


@dataclass(frozen=True, slots=True)
class Event:
    uid: str
    """That of the object which it is about."""
    container: str
    warning: bool
    reason: str
    words: str
    first_at: datetime | None
    last_at: datetime | None
    count: int
    version: int


Listing = Mapping[str, Sequence[Event]]
"""The Events of each object, by its name. The one that was repeated or made last comes last."""


class Events:
    def __init__(self, api: Api, wake: Wake) -> None:
        self._api = api
        self._wake = wake
        self._scheduled: set[JobKey] = set()
        self._listings: dict[str, tuple[datetime, Listing]] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def unusual(self, namespace: str, as_of: datetime) -> Listing:
        """The namespace's Events at this time or later, without those that every pod gets."""
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            kept = self._listings.get(namespace)
            if kept is None or kept[0] < as_of:
                self._listings[namespace] = kept = datetime.now(UTC), await self._list(namespace, _NOT_ROUTINE)
                asyncio.get_running_loop().call_later(_POLL.total_seconds(), self._forget, namespace, kept[0])
            return kept[1]

    async def all_of(self, document: Document) -> Sequence[Event]:
        metadata = document["metadata"]
        listing = await self._list(metadata["namespace"], f"involvedObject.uid={metadata['uid']}")
        return listing.get(metadata["name"], ())

    async def poll(self, key: JobKey, waiting_since: datetime, *, fresh: bool) -> Listing:
        """For a job that waits: the latest Events, if it has waited for longer than usual and they can be read.

        The job is woken in a few seconds, to look again.
        """
        if key not in self._scheduled:
            self._scheduled.add(key)
            asyncio.get_running_loop().call_later(_POLL.total_seconds(), self._wake_now, key)
        now = datetime.now(UTC)
        if now < waiting_since + _USUAL_WAIT and not fresh:
            return {}
        try:
            return await self.unusual(key[0], now.replace(microsecond=0) if fresh else now - _POLL)
        except ApiError:
            return {}

    async def _list(self, namespace: str, fields: str) -> Listing:
        listing = defaultdict(list)
        try:
            async for page in self._api.pages(EVENTS, namespace, fields=fields):
                for event in page.get("items") or ():
                    listing[event["involvedObject"].get("name", "")].append(_event(event))
        except ApiError as error:
            # Waiting would not bring the permission, and would keep jobs that have succeeded from saying so.
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            log.warning("A pod that the kubelet stopped may count as a success, as Events cannot be read: %s", error)
        return {name: sorted(events, key=lambda event: event.version) for name, events in listing.items()}

    def _forget(self, namespace: str, listed_at: datetime) -> None:
        if namespace in self._listings and self._listings[namespace][0] == listed_at:
            del self._listings[namespace]

    def _wake_now(self, key: JobKey) -> None:
        self._scheduled.discard(key)
        self._wake(key)


def _event(event: Document) -> Event:
    about = event["involvedObject"]
    return Event(
        uid=about.get("uid", ""),
        container=about.get("fieldPath", "").partition("{")[2].removesuffix("}"),
        warning=event.get("type") == "Warning",
        reason=event.get("reason", ""),
        words=reason_and_message(event)[:_MAX_WORDS].strip(),
        first_at=time_of(event.get("firstTimestamp") or event.get("eventTime")),
        last_at=time_of(event.get("lastTimestamp")),
        count=event.get("count") or 1,
        version=int(event["metadata"]["resourceVersion"]),
    )
