"""Installs the cluster's programs into a per-user cache, so that a fresh machine needs only Python."""

import asyncio
import fcntl
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dispatch_sandbox.commands import SandboxError, run, succeeds

KUBERNETES = "1.34.3"

log = logging.getLogger(__name__)


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "dispatch-sandbox"


def cached(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """A folder that `build` has filled. It is built again if the recipe changes or a build was cut short."""
    path = cache() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    complete = path / ".complete"
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            log.info("Preparing %s (once)", path)
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            build(path)
            complete.touch()
    return path


def from_conda_forge(name: str, *specs: str) -> Path:
    def build(prefix: Path) -> None:
        # In a thread, because the caller may already be inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _install(specs, prefix)).result()

    return cached(name, " ".join(specs), build)


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler  # slow to load, and needed once per machine

    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"cannot install {', '.join(specs)} from conda-forge: {error}") from error


def from_debian(name: str, *packages: str) -> Path:
    """Unpacks packages without installing them, which would start containerd as a service of the host."""
    return cached(name, " ".join(packages), lambda root: _unpack(packages, root))


def with_libraries(name: str, *packages: str) -> Path:
    """The same, with the libraries that the host lacks, as a tree whose `usr` can be laid over the host's."""

    def build(root: Path) -> None:
        trial = _apt_get("install", "--simulate", "--no-install-recommends", *packages)
        _unpack([*packages, *re.findall(r"^Inst (lib\S+) \(", trial, re.MULTILINE)], root)
        if (root / "lib").is_dir():
            shutil.copytree(root / "lib", root / "usr" / "lib", symlinks=True, dirs_exist_ok=True)
        # Installing would make these links, through update-alternatives.
        for program in list(root.glob("usr/*bin/*-wlm")):
            program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)
        (root / "usr").chmod(0o755)

    return cached(name, " ".join(packages), build)


def _unpack(packages: Sequence[str], root: Path) -> None:
    _apt_get("download", *packages, cwd=root)
    for archive in root.glob("*.deb"):
        run("dpkg-deb", "--extract", archive, root)
        archive.unlink()


def ensure_on_path(program: str, package: str) -> None:
    if not shutil.which(program):
        log.info("Installing %s with apt-get", package)
        _apt_get("install", "--yes", "--no-install-recommends", package)


def _apt_get(*args: str, cwd: Path | None = None) -> str:
    command = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", *args)
    try:
        return run(*command, cwd=cwd, timeout=600)
    except SandboxError:
        # The package lists may be missing or stale. One broken source fails the update, yet need not matter.
        succeeds("apt-get", "update", timeout=600)
        return run(*command, cwd=cwd, timeout=600)
