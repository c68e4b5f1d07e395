"""A Python environment with CPU PyTorch and the usual training libraries, which works wherever it is placed."""

import shutil
from pathlib import Path

from dispatch_sandbox import programs
from dispatch_sandbox.commands import SandboxError, run, succeeds

PYTHON = "3.12"
TORCH = "2.13.0"
CONDA_PACKAGES = (f"python={PYTHON}", f"pytorch-cpu={TORCH}", "numpy", "pip")
PYPI_PACKAGES = ("transformers==5.27.1", "accelerate==1.16.0", "lightning==2.6.6", "obstore==0.12.1")

_SITE = f"lib/python{PYTHON}/site-packages"
# Headers, static libraries, tests and manuals.
UNUSED = ("include", f"{_SITE}/torch/include", "lib/*.a", f"{_SITE}/torch/test", f"{_SITE}/**/tests", "share/man")
# The shell runs the second line, and Python reads it as a string.
LAUNCHER = b"""#!/bin/sh\n'''exec' "$(dirname "$(readlink -f "$0")")/python" "$0" "$@" #'''\n"""


def environment() -> Path:
    """The environment's prefix, with `python`, `torchrun` and `accelerate` in its `bin`."""
    return programs.cached("torch", repr((CONDA_PACKAGES, PYPI_PACKAGES, UNUSED, LAUNCHER)), _build)


def _build(prefix: Path) -> None:
    python = prefix / "bin" / "python"
    programs.install_from_conda_forge(prefix, *CONDA_PACKAGES)
    # With the installed version named, a library that wants another is a conflict, not a download of PyPI's CUDA build.
    requirements = (f"torch=={TORCH}", *PYPI_PACKAGES)
    options = ("-q", "--no-user", "--no-compile", "--only-binary=:all:")
    try:
        run(python, "-I", "-m", "pip", "install", *options, *requirements, timeout=3600)
    except SandboxError as error:
        raise SandboxError(f"cannot install {', '.join(PYPI_PACKAGES)} from PyPI: {error}") from error
    _remove_unused(prefix)
    make_scripts_relocatable(prefix)
    # Otherwise every container would compile what it imports. A few files are for newer Pythons, and fail.
    succeeds(python, "-I", "-m", "compileall", "-qq", "-j0", prefix / "lib" / f"python{PYTHON}", timeout=3600)
    # Pods and Slurm jobs run as any user, whatever our umask is.
    run("chmod", "-R", "a+rX", prefix)


def _remove_unused(prefix: Path) -> None:
    for path in [path for pattern in UNUSED for path in prefix.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def make_scripts_relocatable(prefix: Path) -> None:
    """Makes each script in `bin` run the Python beside it, instead of naming the path where it was installed."""
    python = bytes(prefix / "bin" / "python")
    for script in (prefix / "bin").iterdir():
        if script.is_symlink() or not script.is_file():
            continue
        lines = script.read_bytes().split(b"\n", 3)
        # If the path is long or has a space, installers write a launcher for the shell: up to three lines.
        header = 1
        if lines[0] == b"#!/bin/sh" and lines[1].startswith(b"'''exec'"):
            header = 3 if lines[2] == b"' '''" else 2
        if lines[0].startswith(b"#!") and any(python in line for line in lines[:header]):
            # A new file, because this one may be a hard link into conda's package cache.
            script.unlink()
            script.write_bytes(LAUNCHER + b"\n".join(lines[header:]))
            script.chmod(0o755)
