"""Says how far the job is: `progress(step, total)`. Python 3.8+, and only the standard library.

`dispatch-progress` writes the same in sh: change both or neither. The format is in docs/progress.md.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_KINDS = ("step", "published", "resumed")
_PAUSE_SECONDS = 5


def progress(step: int, total: int | None = None) -> None:
    """Reports the step, and how many there are. It is cheap, never raises, and does nothing outside a job."""
    number, of = _whole("step", step), None if total is None else _whole("total", total)
    if number is not None and _place():
        _steps.offer(number, of)


def published(step: int, at: float) -> None:
    """For the checkpoint helper."""
    before = _noted("published").partition(",")[0]
    if _place() and not (before.isdecimal() and int(before) >= step):
        _steps.flush()
        _note("published", f"{step},{int(at)}")
        atexit.unregister(_repeat)
        atexit.register(_repeat, time.monotonic())


def resumed(value: str) -> None:
    """For the checkpoint helper. Only the process that copied another job's checkpoint knows its step."""
    before = _noted("resumed")
    if _place() and (not before or (before == "0,," != value)):
        _note("resumed", value)


class _Steps:
    """Writes a step at once if none was written lately, and otherwise the latest one after a pause."""

    def __init__(self) -> None:
        self.warned = False
        self._pending: list[tuple[str, int]] = []
        self._waiting = threading.Lock()
        self._quiet_until = 0.0
        self._ended_at = -1.0

    def offer(self, step: int, total: int | None) -> None:
        self._pending[:] = [(f"{step},{'' if total is None else total}", int(time.time()))]
        now = time.monotonic()
        # A loop that reaches its total again and again is throttled like any other.
        if step == total and now > self._ended_at + _PAUSE_SECONDS:
            self._ended_at = now
            self.flush()
        elif not self._waiting.locked() and now >= self._quiet_until and not _written_lately():
            self.flush()
        else:
            self._flush_later()

    def flush(self) -> None:
        with suppress(IndexError):
            value, at = self._pending.pop()
            self._quiet_until = time.monotonic() + _PAUSE_SECONDS
            if _noted("step").rpartition(",")[0] != value:
                _note("step", f"{value},{at}")

    def _flush_later(self) -> None:
        if not self._waiting.acquire(blocking=False):
            return
        # The main thread has ended and still runs exit handlers, so nothing would wait for a new thread.
        if threading.current_thread().is_alive():
            with suppress(RuntimeError):
                # Not a daemon, since a child of multiprocessing waits for threads but runs no exit handlers.
                threading.Thread(target=self._wait_and_flush, name="dispatch-progress", daemon=False).start()
                return
        self._waiting.release()
        self.flush()

    def _wait_and_flush(self) -> None:
        main = threading.main_thread()
        if not main.is_alive():
            time.sleep(0.2)
        main.join(max(0.5, self._quiet_until - time.monotonic()))
        while main.is_alive() and _written_lately():
            main.join(1)
        self._waiting.release()
        self.flush()


def _whole(what: str, value: Any) -> int | None:
    """It also takes what NumPy and PyTorch count with."""
    with suppress(Exception):
        number = int(value)
        if 0 <= number < 10**15 and (isinstance(value, str) or number == value):
            return number
    if not _steps.warned:
        _steps.warned = True
        shown = "such a long one" if isinstance(value, int) and abs(value) > 10**99 else f"{value!r:.100}"
        problem = f"{what} must be a whole number of up to 15 digits, not {shown}"
        with suppress(OSError, ValueError, AttributeError):
            sys.stderr.write(f"dispatch-progress: {problem}; such a {what} is ignored\n")
    return None


def _place() -> str:
    """What the names of this rank's files begin with. The tasks of a batch report nothing."""
    return "" if os.getenv("DISPATCH_TASK_INDEX") else os.getenv("DISPATCH_PROGRESS", "")


def _written_lately() -> bool:
    """By any process of this rank."""
    with suppress(OSError):
        return abs(time.time() - Path(f"{_place()}.step").stat().st_mtime) < _PAUSE_SECONDS
    return False


def _noted(kind: str) -> str:
    with suppress(OSError, ValueError):
        if _place() and (found := re.match(f"{kind}=([0-9,]{{1,60}})\n", Path(f"{_place()}.{kind}").read_text())):
            return found[1]
    return ""


def _note(kind: str, value: str) -> None:
    # In place, so that a reader never finds the file empty. Only its first line counts.
    _write(f"{_place()}.{kind}", os.O_CREAT, f"{kind}={value}\n")
    _log({kind: value})


def _repeat(published_at: float) -> None:
    """The kubelet may have rotated the line of the last publish out of the log."""
    if time.monotonic() > published_at + 1:
        _log({})


def _log(new: dict[str, str]) -> None:
    """Each line repeats all that is known, so the operator needs only the last."""
    if not (log := os.getenv("DISPATCH_PROGRESS_LOG")):
        return
    facts = [f" {kind}={value}" for kind in _KINDS if (value := new.get(kind) or _noted(kind))]
    line, to = f"dispatch-progress:{''.join(facts)}\n", Path(log)
    with suppress(OSError):
        if not facts or ((to.is_fifo() or to.is_char_device()) and _write(log, os.O_NONBLOCK | os.O_NOCTTY, line)):
            return
    # If it was closed at the start, descriptor 2 may by now be one of the script's own files.
    if sys.__stderr__:
        with suppress(OSError):
            os.write(2, line.encode())


def _write(path: str, flags: int, text: str) -> bool:
    """False if it cannot be opened. What a full pipe or disk does not take is dropped."""
    try:
        handle = os.open(path, os.O_WRONLY | flags, 0o644)
    except OSError:
        return False
    with suppress(OSError), open(handle, "wb", buffering=0) as file:  # noqa: PTH123
        file.write(text.encode())
    return True


_steps = _Steps()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_steps.__init__)  # type: ignore[misc]
