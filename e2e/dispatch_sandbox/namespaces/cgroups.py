"""Gives each machine cgroups of its own, which its kubelet sees as the root of the hierarchy."""

import errno
from functools import partial
from pathlib import Path

from dispatch_sandbox.commands import succeeds, wait_until

ROOT = Path("/sys/fs/cgroup")
# It exists if systemd is the init process.
SYSTEMD = Path("/run/systemd/system")
V2_CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}


def _is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def _systemd_owns_v2() -> bool:
    """systemd turns off the controllers that none of its units needs, so there each machine has to be a unit."""
    return _is_v2() and SYSTEMD.is_dir()


def _is_scope(path: Path) -> bool:
    return path.suffix == ".scope"


def _missing_from(file: str) -> list[str]:
    return sorted(V2_CONTROLLERS - set((ROOT / file).read_text().split()))


def unmet_requirement() -> str | None:
    if not _is_v2():
        return None
    if missing := _missing_from("cgroup.controllers"):
        return f"needs cgroup controllers that this kernel or container does not offer: {', '.join(missing)}"
    # Enabling them ourselves would change a setting of the host.
    if not _systemd_owns_v2() and (missing := _missing_from("cgroup.subtree_control")):
        # Only the host's own root may have both processes and controllers for its children. It alone has no type.
        first = f"move the processes in {ROOT} to a cgroup below it, and " * (ROOT / "cgroup.type").exists()
        return f"cgroup controllers are off; {first}run `echo +{' +'.join(missing)} > {ROOT}/cgroup.subtree_control`"
    return None


def paths(name: str) -> list[Path]:
    """Where a machine's cgroups go: one for each hierarchy."""
    if _systemd_owns_v2():
        return [ROOT / "system.slice" / f"{name}.scope"]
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


def prepare(cgroups: list[Path]) -> list[str]:
    """Makes a machine's cgroups. If that is up to systemd, returns the command to put before the machine's."""
    for path in cgroups:
        if _is_scope(path):
            properties = ("--property=Delegate=yes", "--property=TasksMax=infinity")
            return ["systemd-run", "--scope", "--quiet", "--collect", f"--unit={path.name}", *properties]
        path.mkdir()
        if not _is_v2() and (path / "cpuset.cpus").exists():
            # A new v1 cpuset is empty, and refuses processes.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (path / setting).write_text((path.parent / setting).read_text())
    return []


def move_aside(pid: int, cgroups: list[Path]) -> None:
    """systemd starts `unshare` in the scope itself, where it would keep a node from enabling controllers."""
    for scope in filter(_is_scope, cgroups):
        (scope / "unshare").mkdir()
        (scope / "unshare" / "cgroup.procs").write_text(str(pid))


def remove(cgroups: list[Path]) -> None:
    """Returns once they are gone, which the kernel allows only when their last process has exited."""
    if scopes := [path.name for path in cgroups if _is_scope(path)]:
        # This frees their names for a reboot. It fails for a scope that has already ended with its last process.
        succeeds("systemctl", "stop", *scopes, timeout=120)
    # Only on v1: systemd may remove a scope while we search it.
    if not _is_v2():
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
