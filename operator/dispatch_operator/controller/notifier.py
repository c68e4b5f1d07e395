"""Sends escalations and holds to the apprise URLs in a Secret, in the background, until they arrive."""

import asyncio
import base64
import logging
from collections import defaultdict
from collections.abc import Collection

from dispatch_operator.backends import Wake
from dispatch_operator.core.effects import Deliver
from dispatch_operator.core.port import BackendError, JobRef
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import SECRETS

log = logging.getLogger(__name__)

_LONGEST_WAIT = 300
_MAX_AT_ONCE = 4


class AppriseNotifier:
    def __init__(self, api: Api, secret: tuple[str, str] | None, wake: Wake) -> None:
        self._api = api
        self._secret = secret
        self._wake = wake
        self._sending: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._delivered: defaultdict[str, set[str]] = defaultdict(set)
        self._slots = asyncio.Semaphore(_MAX_AT_ONCE)

    @property
    def backlog(self) -> int:
        return len(self._sending)

    def send(self, job: JobRef, notice: Deliver) -> None:
        under_way = (job.uid, notice.key) in self._sending or notice.key in self.delivered(job)
        if self._secret and not under_way:
            self._sending[job.uid, notice.key] = asyncio.create_task(
                self._send_until_delivered(self._secret, job, notice)
            )

    def delivered(self, job: JobRef) -> Collection[str]:
        return self._delivered.get(job.uid, ())

    def forget(self, job: JobRef, keys: Collection[str]) -> None:
        self._delivered[job.uid].difference_update(keys)
        if not self._delivered[job.uid]:
            del self._delivered[job.uid]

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
        del self._sending[job.uid, notice.key]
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


def _lines(encoded: str) -> list[str]:
    lines = (line.strip() for line in base64.b64decode(encoded).decode("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _notify(url: str, title: str, body: str) -> bool:
    # Imported late: it is large, and most operators have no target.
    import apprise

    # As text, so that a job's output is escaped for services that take HTML or Markdown.
    kind, text = apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT
    return bool(apprise.Apprise(url).notify(body=body, title=title, notify_type=kind, body_format=text))
