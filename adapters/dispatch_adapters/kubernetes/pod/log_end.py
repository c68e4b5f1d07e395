"""Keeps the end of a container's log as it streams by, in bounded memory however long the log or one line is."""

import re
from collections.abc import Sequence
from datetime import datetime

from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import Tail
from dispatch_operator.core.progress import without_markers

_BREAK = LINE_BREAK.encode()
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[-+]\d\d:\d\d) ")


class LogEnd:
    """Takes a log that was asked for with timestamps."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._raw = b""
        self._trim_at = 2 * size
        self.lines_seen = 0
        self.bytes_seen = 0

    def feed(self, chunk: bytes) -> None:
        self.lines_seen += chunk.count(b"\n")
        self.bytes_seen += len(chunk)
        self._raw += chunk
        if len(self._raw) > self._trim_at:
            # The last line may be unfinished, so it must keep the start of a LINE_BREAK, or of its timestamp.
            whole, newline, rest = self._raw.rpartition(b"\n")
            if (stamp := _STAMP.match(rest)) and len(rest) > 2 * self._size + len(_BREAK) + stamp.end():
                rest = stamp[0] + rest[-self._size - len(_BREAK) :]
            self._raw = b"".join(map(b"".join, self._last_lines(whole + newline, self._size))) + rest
            self._trim_at = 2 * max(len(self._raw), self._size)

    def lines(self) -> list[tuple[bytes, bytes]]:
        return self._last_lines(self._raw, self._size)

    def tail(self, rank: int) -> Tail:
        lines = self.lines()
        times = [datetime.fromisoformat(stamp.decode().rstrip()) for stamp, _ in lines]
        text = b"".join(text for _, text in lines).decode(errors="replace")
        return Tail(rank, text, max(times, default=None), times)

    def length(self) -> int:
        """How many bytes of the rank's own it has."""
        return sum(len(text) for _, text in self.lines())

    def broken(self) -> bool:
        """Whether it ends with an error of the kubelet, which comes in the log's place and has no timestamp."""
        return bool(self._raw) and not _STAMP.match(self._raw, self._raw.rfind(b"\n", 0, -1) + 1)

    def _last_lines(self, raw: bytes, size: int) -> list[tuple[bytes, bytes]]:
        """The timestamp and the text of the lines that hold the last `size` bytes of text."""
        lines, end = [], len(raw)
        while end and size > 0:
            start = raw.rfind(b"\n", 0, end - 1) + 1
            stamp = _STAMP.match(raw, start)
            if stamp and (text := without_markers(raw[stamp.end() : end])) not in (_BREAK, b""):
                text = text[-size:]
                lines.append((stamp[0], text))
                size -= len(text)
            end = start
        return lines[::-1]


def joined(ends: Sequence[LogEnd], size: int) -> LogEnd:
    """Several reads of one log as one. A line is known by its timestamp, which counts nanoseconds."""
    lines: list[tuple[bytes, bytes]] = []
    for more in sorted(filter(None, (end.lines() for end in ends)), key=lambda lines: lines[0][0]):
        if lines and not lines[-1][1].endswith(b"\n"):
            # The next read may have the rest of this unfinished line.
            stamp, text = lines.pop()
            lines += [] if stamp in dict(more) else [(stamp, text + b"\n")]
        known = {stamp for stamp, _ in lines}
        lines += (line for line in more if line[0] not in known)
    whole = LogEnd(size)
    whole.feed(b"".join(map(b"".join, lines)))
    return whole
