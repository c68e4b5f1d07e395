"""Runs programs and waits on conditions, so that each failure reaches the user as one readable error."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class SandboxError(Exception):
    """A failure whose message tells the user what happened without a traceback."""


class Unsupported(SandboxError):
    """This user or this provider cannot have that part. Tests that ask for it are left out."""

    def __init__(self, message: str, needs: str) -> None:
        super().__init__(message)
        self.needs = needs


def run(*args: str | Path, stdin: str = "", cwd: Path | None = None, timeout: float = 120) -> str:
    """The standard output of a command that must succeed."""
    command = [str(arg) for arg in args]
    try:
        done = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"cannot run {command[0]}: {error}") from error
    if done.returncode != 0:
        raise SandboxError(f"`{shlex.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def succeeds(*args: str | Path, timeout: float = 20) -> bool:
    try:
        run(*args, timeout=timeout)
    except SandboxError:
        return False
    return True


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60, every: float = 0.02) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise SandboxError(f"gave up after {timeout:g} s waiting for {what}")
        time.sleep(every)


@contextmanager
def undone_on_failure(undo: Callable[[], None], hint: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        undo()
        if isinstance(error, SandboxError):
            raise SandboxError(f"{error}\n{hint}") from error
        raise
