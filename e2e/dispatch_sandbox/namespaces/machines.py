"""Starts machines, and kills them by their saved process id, never by name."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from dispatch_sandbox.commands import SandboxError, wait_until
from dispatch_sandbox.folder import ProcessId
from dispatch_sandbox.namespaces import cgroups

SCRIPTS = Path(__file__).parent
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
UNSHARE = ("unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")

# The machines that this process started, which it must reap if it also kills them.
_children: dict[int, subprocess.Popen[bytes]] = {}


@contextlib.contextmanager
def booting(
    script: Path, own_cgroups: list[Path], environment: dict[str, str], cwd: Path, log: Path
) -> Iterator[ProcessId]:
    """Makes a machine's namespaces, and runs its script only once the block has finished.

    Until then the machine waits on a pipe, and exits if that closes. So if we are killed before
    the block has saved the id, nothing is left running.
    """
    launcher = cgroups.prepare(own_cgroups)
    read_end, write_end = os.pipe()
    with os.fdopen(write_end, "wb", buffering=0) as to_machine:
        with os.fdopen(read_end, "rb") as stdin, log.open("ab") as output:
            child = subprocess.Popen(
                [*launcher, *UNSHARE, "bash", SCRIPTS / "boot.sh", script, *own_cgroups],
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env=environment | {"PATH": PATH},
                start_new_session=True,
            )
        _children[child.pid] = child
        wait_until(lambda: child.poll() is not None or _has_own_network(child.pid), "new namespaces")
        started = _start_time(child.pid)
        if started is None:
            raise SandboxError(f"cannot make namespaces: {log.read_text().strip()}")
        cgroups.move_aside(child.pid, own_cgroups)
        yield ProcessId(pid=child.pid, started=started)
        to_machine.write(b"go\n")


def adopt(child: subprocess.Popen[bytes]) -> ProcessId:
    """The id by which any process can `kill` this child of ours."""
    _children[child.pid] = child
    return ProcessId(pid=child.pid, started=_start_time(child.pid) or "it has ended")


def alive(process: ProcessId) -> bool:
    return _start_time(process.pid) == process.started


def kill(process: ProcessId, how: signal.Signals = signal.SIGKILL) -> None:
    """Returns once it has exited. A machine's is `unshare`, which takes pid 1 with it, and so every other process."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        if alive(process):
            # The descriptor pins the process, so its pid cannot be reused between the check and the signal.
            if (descriptor := _pin(process.pid)) is None:
                os.kill(process.pid, how)
                wait_until(lambda: not alive(process), f"process {process.pid} to exit")
            else:
                try:
                    if alive(process):
                        signal.pidfd_send_signal(descriptor, how)
                        select.select([descriptor], [], [], 30)
                finally:
                    os.close(descriptor)
    if child := _children.pop(process.pid, None):
        child.poll()


def _pin(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except ProcessLookupError:
        raise
    except (AttributeError, OSError):  # conda-forge's Python has no such call, nor has Linux before 5.3.
        return None


def _start_time(pid: int) -> str | None:
    try:
        # The command's name, in brackets, may hold spaces. After it, field 1 is the state and 20 the start time.
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if fields[0] == "Z" else f"{boot}/{fields[19]}"


def _has_own_network(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    except OSError:
        return False
