"""Why Kubeflow makes no pods. A quota or a policy that refuses them shows in Events, and nowhere else."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dispatch_adapters.kubeflow.signals import Family
from dispatch_adapters.kubernetes.metadata import job_key
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import EVENTS, Document

_TIME_TO_MAKE_PODS = timedelta(seconds=3)
_LOOK_AGAIN_SECONDS = 5


class Complaints:
    def __init__(self, api: Api, wake: Wake) -> None:
        self._api = api
        self._wake = wake
        self._due: set[JobKey] = set()

    async def latest(self, family: Family, due_since: datetime) -> str | None:
        """Events are not watched, so this also has the job looked at again soon."""
        key, name = job_key(family.parent), family.parent["metadata"]["name"]
        if key not in self._due:
            self._due.add(key)
            asyncio.get_running_loop().call_later(_LOOK_AGAIN_SECONDS, self._look_again, key)
        if datetime.now(UTC) < due_since + _TIME_TO_MAKE_PODS:
            return None
        events: list[Document] = []
        with suppress(ApiError):
            for subject in {name, name + family.kind.pod_maker}:
                selector = f"type=Warning,involvedObject.name={subject}"
                events += (await self._api.call("GET", EVENTS.path(key[0]), fieldSelector=selector)).get("items") or ()
        failures = [event for event in events if "Failed" in event.get("reason", "")]
        last = max(failures, key=lambda event: int(event["metadata"]["resourceVersion"]), default=None)
        return last.get("message") if last else None

    def _look_again(self, key: JobKey) -> None:
        self._due.discard(key)
        self._wake(key)
