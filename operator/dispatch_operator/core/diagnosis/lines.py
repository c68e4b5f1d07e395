"""Splits a tail into lines as a person would read them, and tells the job's own frames from its libraries'."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import TAIL_BYTES, Tail

MAX_LINES = 2000
TRACEBACK = "Traceback (most recent call last)"

# Every repeat in this package's patterns is bounded or possessive, so no input can make a search slow.
_COLOUR = re.compile(r"\x1b\[[0-?]{0,40}+[@-~]")
_PREFIX = re.compile(
    r"(?:\[[A-Za-z_]{1,20}+\d{1,6}+\]: ?+"  # PyTorch, and torchrun --tee
    r"|\[\d{1,6}+,\d{1,6}+\]<std(?:out|err)>: ?+"  # mpirun --tag-output
    r"|\(\w{1,40}+ pid=[^)]{1,40}+\) "  # Ray
    r"| {0,4}+\d{1,5}+: "  # srun --label
    r"|[a-z0-9][-a-z0-9.]{1,62}+(?<=\d): "  # pdsh, which DeepSpeed uses
    r"| {2,8}+\| ){0,3}+"  # an ExceptionGroup
)
_LIBRARY = re.compile(r"-packages/|/lib/python\d|^<frozen |/sitecustomize\.py|/dispatch_[a-z_]{1,20}+\.py")


class Line(NamedTuple):
    writer: str
    """The prefix that says which of the rank's processes wrote it, if any."""
    text: str
    at: datetime | None


class Frame(NamedTuple):
    path: str
    line: str
    function: str

    def __str__(self) -> str:
        return f'File "{self.path[-150:]}", line {self.line}, in {self.function}'


def own_frame(innermost_first: Sequence[Frame]) -> Frame:
    """The innermost frame of the job's own code. If the job is itself an installed package, the innermost of all."""
    return next((frame for frame in innermost_first if not _LIBRARY.search(frame.path)), innermost_first[0])


def read_lines(tail: Tail) -> list[Line]:
    """The last lines that are not blank. Each state of a progress bar is a line."""
    text = tail.text[-TAIL_BYTES:]
    first = tail.text.count("\n", 0, len(tail.text) - len(text))
    written = text.replace("\0", "").split("\n")
    lines: list[Line] = []
    unfinished: list[str] = []
    for number in range(max(0, len(written) - 2 * MAX_LINES), len(written)):
        whole = written[number]
        if whole.endswith(LINE_BREAK[:-1]) and number + 1 < len(written):
            unfinished.append(whole)
            continue
        if unfinished:
            whole, unfinished = "".join([*unfinished, whole]), []
        if "\x1b" in whole:
            whole = _COLOUR.sub("", whole)
        at = tail.line_times[min(first + number, len(tail.line_times) - 1)] if tail.line_times else None
        for part in whole.split("\r")[-MAX_LINES:]:
            if part and (line := _line(part, at)).text:
                lines.append(line)
    return lines[-MAX_LINES:]


def _line(text: str, at: datetime | None) -> Line:
    end = prefix.end() if (prefix := _PREFIX.match(text)) else 0
    writer, text = text[:end].replace(" ", ""), text[end:].rstrip()
    # A traceback may begin on a line that a progress bar has left unfinished.
    if text.endswith("]: " + TRACEBACK + ":") and (start := text.rfind("[rank")) >= 0:
        writer, text = writer + text[start:].partition(" ")[0], TRACEBACK
    return Line(writer, text, at)
