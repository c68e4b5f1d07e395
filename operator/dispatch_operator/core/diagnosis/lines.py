"""Splits a tail into lines as a person would read them, and tells the job's own frames from its libraries'."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import TAIL_BYTES, Tail

MAX_LINES = 2000
_LEAD_LINES = 250
TRACEBACK = "Traceback (most recent call last)"
ONE_STACK = "Stack (most recent call first)"
"""What faulthandler prints above the stack of a single thread."""
_PREFIXED_TRACEBACK = f"]: {TRACEBACK}:"

# Every repeat in this package's patterns is bounded or possessive, so no input can make a search slow.
_COLOUR = re.compile(r"\x1b\[[0-?]{0,40}+[@-~]")
_PREFIX = re.compile(
    r"(?:\[[A-Za-z_]{1,20}+\d{1,6}+\]: ?+"  # PyTorch, and torchrun --tee
    r"|\[[\d,]{1,13}+\]<std(?:out|err)>:"  # mpirun --tag-output, and horovodrun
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
    uncaught: bool = False
    """Whether it has the prefix that PyTorch adds to an uncaught exception. That of `--tee` ends with no space."""
    written: str = ""
    """With its prefix and its trailing space."""


class Frame(NamedTuple):
    path: str
    line: str
    function: str

    def __str__(self) -> str:
        path = self.path if len(self.path) <= 110 else f"...{self.path[-107:]}"
        return f'File "{path}", line {self.line}, in {self.function}'


def own_frame(innermost_first: Sequence[Frame]) -> Frame:
    """The innermost frame of the job's own code. If the job is itself an installed package, the innermost of all."""
    return next((frame for frame in innermost_first if not _LIBRARY.search(frame.path)), innermost_first[0])


def read_lines(tail: Tail) -> list[Line]:
    """The last lines that are not blank. Each state of a progress bar is a line."""
    text = tail.text[-TAIL_BYTES:]
    first = tail.text.count("\n", 0, len(tail.text) - len(text))
    written = text.replace("\0", "").split("\n")
    parts: list[tuple[str, datetime | None]] = []
    unfinished: list[str] = []
    for number in range(max(0, len(written) - 2 * MAX_LINES), len(written)):
        if not (whole := written[number]) and not unfinished:
            continue
        if whole.endswith(LINE_BREAK[:-1]) and number + 1 < len(written):
            unfinished.append(whole)
            continue
        if unfinished:
            whole, unfinished = "".join([*unfinished, whole]), []
        if "\x1b" in whole:
            whole = _COLOUR.sub("", whole)
        at = tail.line_times[min(first + number, len(tail.line_times) - 1)] if tail.line_times else None
        parts += [(part, at) for part in whole.split("\r") if part] if "\r" in whole else [(whole, at)]
    # Most output is progress. What lies far above both the end and the first trace of a failure is of no use.
    parts = parts[-MAX_LINES:]
    traced = next((n for n, (part, _) in enumerate(parts) if "recent call" in part or "what():" in part), len(parts))
    return [line for part, at in parts[max(0, traced - _LEAD_LINES) :] if (line := _line(part, at)).text]


def _line(written: str, at: datetime | None) -> Line:
    prefix = found[0] if (found := _PREFIX.match(written)) else ""
    text = written[len(prefix) :].rstrip()
    # A traceback may begin on a line that a progress bar has left unfinished.
    if text.endswith(_PREFIXED_TRACEBACK) and (start := text.rfind("[rank")) >= 0:
        prefix, text = prefix + text[start:].partition(" ")[0], TRACEBACK
    return Line(prefix.replace(" ", ""), text, at, "[rank" in prefix and "]: " in prefix, written)
