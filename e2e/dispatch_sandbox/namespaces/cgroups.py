"""Gives each machine cgroups of its own, which its kubelet sees as the root of the hierarchy."""

import errno
from functools import partial
from pathlib import Path

from dispatch_sandbox.commands import wait_until

ROOT = Path("/sys/fs/cgroup")
V2_CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}


def _is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def unmet_requirement() -> str | None:
    if _is_v2():
        # Enabling them ourselves would change a setting of the host.
        control = ROOT / "cgroup.subtree_control"
        if missing := sorted(V2_CONTROLLERS - set(control.read_text().split())):
            return f"cgroup controllers are off; run `echo +{' +'.join(missing)} > {control}`"
    return None


def paths(name: str) -> list[Path]:
    """Where a machine's cgroups go: one for each hierarchy."""
    if _is_v2():
        # A v2 cgroup that holds processes, as the caller's does, cannot enable controllers for its children.
        return [ROOT / name]
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        hierarchy = ROOT / (controllers.removeprefix("name=") or "unified")
        if hierarchy.is_dir():
            # Nest under the caller's cgroup, so that its limits apply to the cluster. In a container,
            # the caller's cgroup may itself be the root of the mount.
            nested = hierarchy / own.lstrip("/")
            found.append((nested if nested.is_dir() else hierarchy) / name)
    return found


def create(path: Path) -> None:
    path.mkdir()
    if not _is_v2() and (path / "cpuset.cpus").exists():
        # A new v1 cpuset is empty, and refuses processes.
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (path / setting).write_text((path.parent / setting).read_text())


def remove(cgroups: list[Path]) -> None:
    """Returns once they are gone, which the kernel allows only when their last process has exited."""
    for path in cgroups:
        # runc freezes a container for a moment now and then, and a frozen v1 process cannot die.
        for state in path.glob("**/freezer.state"):
            state.write_text("THAWED")
    for path in cgroups:
        wait_until(partial(_removed, path), f"the processes in {path} to exit")


def _removed(path: Path) -> bool:
    try:
        for child in path.iterdir():
            if child.is_dir():
                _removed(child)
        path.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EBUSY):
            raise
    return not path.exists()
