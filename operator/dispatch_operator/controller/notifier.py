"""Sends escalations and holds to the apprise URLs in a Secret, in the background, for as long as they are open."""

import asyncio
import base64
import logging
from collections import defaultdict
from collections.abc import Collection

from dispatch_operator.backends import Wake
from dispatch_operator.controller.store import open_escalations
from dispatch_operator.core.effects import Deliver
from dispatch_operator.core.port import BackendError, JobRef
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cache import Cache, was_deleted
from dispatch_operator.kube.resources import SECRETS, Document

log = logging.getLogger(__name__)

_LONGEST_WAIT = 300
_MAX_AT_ONCE = 4


class AppriseNotifier:
    def __init__(self, api: Api, cache: Cache, secret: tuple[str, str] | None, wake: Wake) -> None:
        """`cache` holds the jobs, or the batches, whose notices it sends."""
        self._api = api
        self._cache = cache
        self._secret = secret
        self._wake = wake
        self._sending: dict[str, dict[str, asyncio.Task[None]]] = {}
        """By the UID of the job or batch, and the notice's key."""
        self._delivered: defaultdict[str, set[str]] = defaultdict(set)
        self._slots = asyncio.Semaphore(_MAX_AT_ONCE)
        cache.listen(self._changed)

    @property
    def backlog(self) -> int:
        return sum(map(len, self._sending.values()))

    def send(self, job: JobRef, notice: Deliver) -> None:
        if not self._secret or notice.key in self._sending.get(job.uid, ()) or notice.key in self.delivered(job):
            return
        # The job may have changed since the decision, and `_changed` has then had nothing to stop.
        if notice.key in _open_notices(job.uid, self._cache.get(job.namespace, job.name)):
            task = asyncio.create_task(self._send_until_delivered(self._secret, job, notice))
            self._sending.setdefault(job.uid, {})[notice.key] = task

    def delivered(self, job: JobRef) -> Collection[str]:
        return self._delivered.get(job.uid, ())

    def forget(self, job: JobRef, keys: Collection[str]) -> None:
        self._delivered[job.uid].difference_update(keys)
        if not self._delivered[job.uid]:
            del self._delivered[job.uid]

    def _changed(self, old: Document | None, new: Document | None) -> None:
        """Stops sending what nobody needs to act on any more."""
        if old is None:
            return
        uid = old["metadata"]["uid"]
        if uid in self._sending:
            for key in self._sending[uid].keys() - _open_notices(uid, new):
                self._take_task(uid, key).cancel()
        if was_deleted(old, new):
            self._delivered.pop(uid, None)

    def _take_task(self, uid: str, key: str) -> asyncio.Task[None]:
        task = self._sending[uid].pop(key)
        if not self._sending[uid]:
            del self._sending[uid]
        return task

    async def _send_until_delivered(self, secret: tuple[str, str], job: JobRef, notice: Deliver) -> None:
        title, reached, wait = f"{job.namespace}/{job.name}: {notice.key}", set[str](), 1
        while True:
            async with self._slots:
                problem = await self._try(secret, title, notice.message, reached)
            if problem is None:
                break
            log.warning("Delivery of %s failed, and is tried again in %ds: %s", title, wait, problem)
            await asyncio.sleep(wait)
            wait = min(wait * 2, _LONGEST_WAIT)
        self._take_task(job.uid, notice.key)
        self._delivered[job.uid].add(notice.key)
        self._wake(job.key)

    async def _try(self, secret: tuple[str, str], title: str, body: str, reached: set[str]) -> str | None:
        """Returns what went wrong. That never includes the URL, which holds a credential."""
        try:
            # Read each time, so that a rotated or corrected URL is used with no restart.
            data = (await self._api.call("GET", SECRETS.path(*secret))).get("data") or {}
        except BackendError as error:
            return str(error)
        urls = {url: key for key, value in data.items() for url in _lines(value)}
        if not urls:
            return f"Secret {'/'.join(secret)} holds no URL"
        for url in urls.keys() - reached:
            if await asyncio.to_thread(_notify, url, title, body):
                reached.add(url)
        failed = sorted({key for url, key in urls.items() if url not in reached})
        return f"a URL under the key {', '.join(failed)} is not valid, or did not take it" if failed else None


def _open_notices(uid: str, document: Document | None) -> list[str]:
    if document is None or document["metadata"]["uid"] != uid:
        return []
    hold = document.get("status", {}).get("hold")
    return [*open_escalations(document), *([hold.get("instance")] if hold else [])]


def _lines(encoded: str) -> list[str]:
    lines = (line.strip() for line in base64.b64decode(encoded).decode("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _notify(url: str, title: str, body: str) -> bool:
    # Imported late: it is large, and most operators have no target.
    import apprise

    # As text, so that a job's output is escaped for services that take HTML or Markdown.
    kind, text = apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT
    return bool(apprise.Apprise(url).notify(body=body, title=title, notify_type=kind, body_format=text))
