"""An outage of the sandbox's API server, for as long as a test needs it."""

import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from dispatch_sandbox.folder import Folder
from harness.forbidden import while_starting


@contextmanager
def api_server_away(sandbox):
    """It hangs, so that no client is told, and is then replaced, so that every connection breaks."""
    group = next(path for path in Folder(sandbox.dir).load().cgroups if path.stem.endswith("-control-plane"))
    (server,) = _processes(group, "kube-apiserver")
    os.kill(server, signal.SIGSTOP)
    try:
        yield
    finally:
        with while_starting(sandbox):
            sandbox.restart_api_server()


def _processes(cgroup, name):
    for pid in {pid for listing in cgroup.rglob("cgroup.procs") for pid in listing.read_text().split()}:
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                yield int(pid)
