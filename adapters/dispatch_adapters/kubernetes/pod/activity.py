"""Reads a pod's last sign of life from its log."""

import asyncio
from datetime import datetime

from dispatch_adapters.kubernetes.pod.signals import FoundPod
from dispatch_adapters.kubernetes.pod.state import PodState
from dispatch_operator.core.hangs import BREAKS_PER_TIMEOUT, LINE_BREAK
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import PODS

# Each break is a line on both streams. A line can hold 16 KiB, so more are read only if the last few are all breaks.
# The second look goes back four times the timeout, and anything older is of no use.
_LINES = (3, 2 * BREAKS_PER_TIMEOUT * 4)
_MAX_BYTES = 1024**2


async def last_output_at(api: Api, pod: FoundPod, seconds: float | None = None) -> datetime | None:
    """When it last wrote, or when it started if it has not written lately. None if the log cannot be read."""
    metadata = pod.document["metadata"]
    path = f"{PODS.path(metadata['namespace'], metadata['name'])}/log"
    query = {"container": PodState(pod.document).main, "timestamps": "true", "limitBytes": str(_MAX_BYTES)}
    try:
        async with asyncio.timeout(seconds):
            for lines in _LINES:
                log = await api.send("GET", path, None, {}, query | {"tailLines": str(lines)})
                if at := written_at(log.decode(errors="replace")):
                    return at
    except (ApiError, ValueError, TimeoutError):
        return None
    return pod.object.started_at


def written_at(log: str) -> datetime | None:
    """The time of the last line that holds more than our own break. Raises ValueError if it has none."""
    for line in reversed(log.split("\n")):
        time, _, text = line.partition(" ")
        if line and text.removesuffix("\r") + "\n" != LINE_BREAK:
            return datetime.fromisoformat(time)
    return None
