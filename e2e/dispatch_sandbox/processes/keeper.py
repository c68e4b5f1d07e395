"""`keeper.py STATE_FOLDER COMMAND...` runs a command, and leaves none of its descendants behind.

It does for a process tree what a pid namespace would. It passes TERM on to the command. It kills the whole tree once
the command has ended, on HUP, and when the sandbox's record is gone, since `down` could then no longer find the tree.
"""

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
AWAITED = {signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM}
KILLED = 128 + signal.SIGKILL
prctl = ctypes.CDLL(None).prctl


def start(command: list[str]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # A shell cannot trap a signal that it was started ignoring.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(128)


def await_exit(child: int, state: int) -> int:
    while os.access("record.json", os.F_OK, dir_fd=state):
        if received := signal.sigtimedwait(AWAITED, 1):
            if received.si_signo == signal.SIGHUP:
                break
            if received.si_signo == signal.SIGTERM:
                os.kill(child, signal.SIGTERM)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return KILLED


def kill_descendants() -> None:
    """Orphans become our children. A child's pid cannot be reused until we reap it, so no stranger is hit."""
    with contextlib.suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for process in Path("/proc").iterdir():
                with contextlib.suppress(OSError, ValueError):
                    if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(process.name), signal.SIGKILL)
            signal.sigtimedwait({signal.SIGCHLD}, 0.1)


def main(folder: str, *command: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    state = os.open(folder, os.O_RDONLY)
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    # Our starter writes a line once it has saved our pid. If it dies first, the pipe closes.
    if not sys.stdin.readline():
        return KILLED
    try:
        return await_exit(start(list(command)), state)
    finally:
        kill_descendants()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
