"""Finds a rank's progress in its log. Each marker line repeats all that the rank knows, so the last is enough."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from datetime import datetime, timedelta

from dispatch_operator.core import progress
from dispatch_operator.core.port import Reported

Stream = Callable[..., AbstractAsyncContextManager[AsyncIterator[bytes]]]
"""Opens the last so many lines of a log, with timestamps. Keywords go into the query."""

_FIRST_LINES, _GROWTH = 64, 16
# The runtime splits lines at 16 KiB. tailLines counts the parts, and the reply has them joined.
_PART_BYTES = 16 * 1024
_MARKERS_IN_A_CHUNK = 16
_SECOND = re.compile(rb"\n(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d{1,9})?(Z|[-+]\d\d:\d\d) ")


class Markers:
    """What one pod's log has shown so far."""

    def __init__(self) -> None:
        self.reported = Reported()
        self._since: dict[str, str] = {}

    def scan(self, before: bytes, chunk: bytes) -> tuple[bytes, bool]:
        """Gives the `before` for the next chunk of the same stream, and whether this one completed a marker."""
        data = before + chunk
        found = [one for one in progress.MARKER.finditer(data) if one.end() > len(before)]
        for marker in found[-_MARKERS_IN_A_CHUNK:]:
            self.reported = progress.updated(self.reported, progress.parse(marker[1].decode()))
        return data[-progress.MAX_MARKER_BYTES :], bool(found)

    async def read(self, stream: Stream, size: int) -> None:
        """Goes back from the end until it finds a marker, reaches what was read before, or has read `size` bytes."""
        lines = _FIRST_LINES
        while True:
            before, found, length, parts, latest = b"\n", False, 0, 0, None
            limit = max(2 * size, _FIRST_LINES * _PART_BYTES)
            async with stream(lines, limitBytes=str(limit), **self._since) as chunks:
                async for chunk in chunks:
                    data = before + chunk
                    latest = _SECOND.match(data, max(0, data.rfind(b"\n", 0, -1))) or latest
                    before, has_marker = self.scan(before, chunk)
                    found, length, parts = found or has_marker, length + len(chunk), parts + chunk.count(b"\n")
            more = min(lines * _GROWTH, lines * size // (length + 1))
            if found or parts + length // _PART_BYTES < lines // 2 or more < lines * 3 // 2:
                break
            lines = more
        # Only now, or a read that failed on its way back would hide what it had not reached.
        if latest:
            # The lines of the two streams are not quite in order.
            at = datetime.fromisoformat((latest[1] + latest[2]).decode()) - timedelta(seconds=1)
            self._since = {"sinceTime": at.isoformat()}
