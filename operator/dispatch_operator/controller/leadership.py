"""One replica works, by holding a Lease. That saves wasted attempts; no promise depends on it."""

import asyncio
import logging
import math
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from dispatch_operator.api.names import short_hash
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import LEASES, Document

log = logging.getLogger(__name__)

_RENEWALS_PER_DURATION = 6


@dataclass(frozen=True)
class LeaseSettings:
    namespace: str
    seconds: float


class Election:
    def __init__(self, api: Api, settings: LeaseSettings, served: Sequence[str], leading: asyncio.Event) -> None:
        self._api = api
        self.settings = settings
        self._leading = leading
        # Operators that serve different namespaces do not compete.
        self._name = "dispatch-operator" + (f"-{short_hash(' '.join(sorted(served)))}" if served else "")
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._held: Document | None = None
        self._seen = "", 0.0
        """A version of the Lease, and when we first saw it. Only our own clock is trusted."""

    async def run(self) -> None:
        """Keeps `leading` set for as long as the Lease is ours. Losing it is no reason to exit."""
        pause, renewed = self.settings.seconds / _RENEWALS_PER_DURATION, -math.inf
        while True:
            asked = time.monotonic()
            try:
                async with asyncio.timeout(pause * 2):
                    renewed = asked if await self._claim() else -math.inf
            except (ApiError, TimeoutError) as error:
                log.warning("Cannot take or renew the Lease: %s", str(error) or "timed out")
            # We stop leading before the Lease expires, and so before anyone else may take it.
            self._lead(time.monotonic() + pause * 3 < renewed + self.settings.seconds)
            await asyncio.sleep(pause)

    async def resign(self) -> None:
        """Lets a standby take over at once."""
        if self._held:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(5):
                    lease = await self._api.call("GET", self._path)
                    if lease["spec"].get("holderIdentity") == self._identity:
                        await self._api.call(
                            "PUT", self._path, lease | {"spec": lease["spec"] | {"holderIdentity": ""}}
                        )

    @property
    def _path(self) -> str:
        return LEASES.path(self.settings.namespace, self._name)

    async def _claim(self) -> bool:
        lease = await self._api.get(self._path)
        spec = lease["spec"] if lease else {}
        holder = spec.get("holderIdentity")
        if lease and holder and holder != self._identity:
            if (version := lease["metadata"]["resourceVersion"]) != self._seen[0]:
                self._seen = version, time.monotonic()
            if time.monotonic() < self._seen[1] + spec.get("leaseDurationSeconds", 0):
                return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        claim = spec | {"renewTime": now, "leaseDurationSeconds": math.ceil(self.settings.seconds)}
        if holder != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            claim |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        try:
            if lease:
                self._held = await self._api.call("PUT", self._path, lease | {"spec": claim})
            else:
                body = {"metadata": {"name": self._name}, "spec": claim}
                self._held = await self._api.call("POST", LEASES.path(self.settings.namespace), body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    def _lead(self, leading: bool) -> None:
        if leading != self._leading.is_set():
            log.info("Leading as %s" if leading else "No longer leading as %s", self._identity)
            (self._leading.set if leading else self._leading.clear)()
