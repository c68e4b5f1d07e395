"""Reads from Events why Kubeflow has not created the pods. A refusal by a quota or a policy shows nowhere else."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dispatch_adapters.kubeflow.signals import AttemptSignals
from dispatch_adapters.kubernetes.metadata import job_key
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import EVENTS, Document

_TIME_TO_MAKE_PODS = timedelta(seconds=3)
_WAKE_AFTER_SECONDS = 5


class FailureEvents:
    def __init__(self, api: Api, wake: Wake) -> None:
        self._api = api
        self._wake = wake
        self._scheduled: set[JobKey] = set()

    async def latest(self, signals: AttemptSignals, pods_expected_since: datetime) -> str | None:
        """The message of the latest failure.

        We do not watch Events, so this also arranges for the job to be woken again in a few seconds.
        """
        key, name = job_key(signals.parent), signals.parent["metadata"]["name"]
        if key not in self._scheduled:
            self._scheduled.add(key)
            asyncio.get_running_loop().call_later(_WAKE_AFTER_SECONDS, self._wake_now, key)
        if datetime.now(UTC) < pods_expected_since + _TIME_TO_MAKE_PODS:
            return None
        events: list[Document] = []
        with suppress(ApiError):
            for subject in {name, name + signals.kind.controller_suffix}:
                selector = f"type=Warning,involvedObject.name={subject}"
                events += (await self._api.call("GET", EVENTS.path(key[0]), fieldSelector=selector)).get("items") or ()
        failures = [event for event in events if "Failed" in event.get("reason", "")]
        last = max(failures, key=lambda event: int(event["metadata"]["resourceVersion"]), default=None)
        return last.get("message") if last else None

    def _wake_now(self, key: JobKey) -> None:
        self._scheduled.discard(key)
        self._wake(key)
