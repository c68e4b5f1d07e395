"""Installs the cluster's programs into a per-user cache, so that a fresh machine needs only Python."""

import fcntl
import hashlib
import logging
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from dispatch_sandbox.commands import SandboxError, Unsupported, run, succeeds

KUBERNETES = "1.34.3"
# py-rattler installs conda packages. It is too large to be a dependency of the operator.
RATTLER_VERSION = "0.30.0"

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
    return cached(name, " ".join(specs), lambda prefix: install_from_conda_forge(prefix, *specs))


def install_from_conda_forge(prefix: Path, *specs: str) -> None:
    rattler, script = from_pypi("py-rattler", RATTLER_VERSION), Path(__file__).with_name("conda_install.py")
    try:
        run(sys.executable, "-I", script, rattler, prefix, *specs, timeout=3 * 3600)
    except SandboxError as error:
        raise SandboxError(f"cannot install {', '.join(specs)} from conda-forge: {error}") from error


def from_pypi(name: str, version: str) -> Path:
    """A folder that holds this package, without its dependencies. The running environment is not changed."""
    requirement = f"{name}=={version}"

    def build(folder: Path) -> None:
        try:
            with _pip_install() as command:
                run(*command, "-q", "--no-deps", "--only-binary=:all:", "--target", folder, requirement, timeout=900)
        except SandboxError as error:
            raise SandboxError(f"cannot fetch {requirement}, which the sandbox needs: {error}") from error

    # Several Pythons may share the cache, and compiled code that suits one need not suit another.
    return cached(name, f"{requirement} {sysconfig.get_config_var('SOABI')}", build)


@contextmanager
def _pip_install() -> Iterator[Sequence[str | Path]]:
    """A command like `pip install` for this Python. Environments that uv or pipx made may have no pip."""
    if find_spec("pip"):
        yield sys.executable, "-m", "pip", "install", "--no-user"
    elif shutil.which("uv"):
        yield "uv", "pip", "install", "--python", sys.executable
    else:
        with tempfile.TemporaryDirectory() as environment:
            if not succeeds(sys.executable, "-m", "venv", environment, timeout=300):
                raise SandboxError(
                    f"{sys.executable} has no pip and cannot make an environment with one. "
                    "Put uv on PATH, or install Python's ensurepip (on Debian and Ubuntu, the package python3-venv)"
                )
            yield Path(environment, "bin", "python"), "-m", "pip", "install", "--no-user"


def from_debian(name: str, *packages: str) -> Path:
    """Unpacks packages without installing them, which would start containerd as a service of the host."""
    return cached(name, " ".join(packages), lambda root: _unpack(packages, root))


def from_debian_with_libraries(name: str, *packages: str) -> Path:
    """Unpacks packages and the libraries that the host lacks, so that their `usr` can be mounted over the host's."""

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
    except SandboxError as error:
        if os.geteuid() != 0:
            raise Unsupported(str(error), "Debian's or Ubuntu's package lists, from `sudo apt-get update`") from error
        # The package lists may be missing or stale. If one source is broken the update fails, but ours may work.
        succeeds("apt-get", "update", timeout=600)
        return run(*command, cwd=cwd, timeout=600)
