"""Installs the cluster's programs into a per-user cache, so that a fresh machine needs only Python."""

import asyncio
import fcntl
import hashlib
import logging
import os
import shutil
from collections.abc import Callable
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

    def build(root: Path) -> None:
        _apt_get("download", *packages, cwd=root)
        for archive in root.glob("*.deb"):
            run("dpkg-deb", "--extract", archive, root)
            archive.unlink()

    return cached(name, " ".join(packages), build)


def ensure_on_path(program: str, package: str) -> None:
    if not shutil.which(program):
        log.info("Installing %s with apt-get", package)
        _apt_get("install", "--yes", "--no-install-recommends", package)


def _apt_get(*args: str, cwd: Path | None = None) -> None:
    command = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", *args)
    try:
        run(*command, cwd=cwd, timeout=600)
    except SandboxError:
        # The package lists may be missing or stale. One broken source fails the update, yet need not matter.
        succeeds("apt-get", "update", timeout=600)
        run(*command, cwd=cwd, timeout=600)
