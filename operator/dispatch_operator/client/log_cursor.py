"""Remembers how far a pod's log was read, so that reading it again gives only what is new."""

import re
from collections.abc import Callable, Iterator

from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import TAIL_BYTES
from dispatch_operator.core.progress import without_markers

_BREAK = LINE_BREAK.encode()
_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\S+) (.*)", re.DOTALL)


class LogCursor:
    """Takes reads with timestamps. A count of bytes would not do, since the kubelet rotates a log and drops its start.

    `on_gap` is called if a read does not reach back to where the one before it ended.
    """

    def __init__(self, on_gap: Callable[[], None]) -> None:
        self._on_gap = on_gap
        self._newest = b""
        self._given = b"", 0
        """The last line that was given out, with its timestamp, and how many times in a row it came."""
        self._recent = bytearray()
        self._unfinished = b""
        self.rewind()

    @property
    def has_read(self) -> bool:
        return bool(self._newest or self._unfinished)

    def rewind(self) -> None:
        """Call before each read."""
        self._rest, self._read, self._repeating = b"", (b"", 0), bool(self._newest)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        for line in lines:
            # The kubelet's own errors come in the log's place, with no timestamp.
            if (found := _STAMPED.match(line)) and self._is_new(line, found[1]):
                self._unfinished = b""
                yield self._noted(without_markers(found[2] + b"\n"))
        if (found := _STAMPED.match(self._rest)) and (not self._repeating or found[1] > self._newest):
            self._unfinished = max(self._unfinished, found[2], key=len)

    def last_line(self) -> bytes:
        """What follows the last newline. Call it once no more will be read."""
        line, self._unfinished = self._unfinished, b""
        return self._noted(line)

    def beyond(self, kept: bytes) -> bytes:
        """The new part of the end that the operator kept. That has no timestamps, so it is matched by its text."""
        recent = self._recent.decode(errors="replace").encode()
        # Either may start in the middle of a character.
        kept = kept.decode(errors="ignore").lstrip("\ufffd").encode() if recent else kept
        if kept in recent:
            return b""
        start = max(0, len(recent) - len(kept))
        while (start := recent.find(kept[:1], start)) >= 0:
            if kept.startswith(memoryview(recent)[start:]):
                return self._noted(kept[len(recent) - start :])
            start += 1
        if recent or len(kept) >= TAIL_BYTES:
            self._on_gap()
        return self._noted(kept)

    def _is_new(self, line: bytes, stamp: bytes) -> bool:
        """Standard output and standard error are stamped apart, so an older stamp does not prove a line old."""
        is_first = not self._read[1]
        self._read = line, self._read[1] + 1 if line == self._read[0] else 1
        if self._repeating and stamp <= self._newest:
            self._repeating = self._read != self._given
            return False
        if self._repeating and is_first:
            self._on_gap()
        self._repeating, self._given, self._newest = False, self._read, max(self._newest, stamp)
        return True

    def _noted(self, text: bytes) -> bytes:
        if text != _BREAK:
            self._recent += text
            del self._recent[: -2 * TAIL_BYTES]
        return text
