"""Builds the sandbox's container images from local files, so that no image registry is needed.

The store is laid out for `registry.py`: `blobs/DIGEST`, and `tags/REPOSITORY:TAG` holding a digest.
"""

import hashlib
import io
import json
import platform
import re
import tarfile
from collections.abc import Callable
from pathlib import Path

from dispatch_sandbox import programs
from dispatch_sandbox.commands import SandboxError, run

PAUSE = "sandbox/pause:latest"
TORCH = "library/torch:sandbox"
TORCH_MARKER = "opt/torch/.placeholder"
PYTHON = "3.12"
PATH = "/usr/local/bin:/usr/bin:/bin"
OCI = "application/vnd.oci.image"

ETC = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
# The parts of glibc that `ldd busybox` does not show: those loaded to resolve names, and Python's.
GLIBC = ("nss_dns", "nss_files", "resolv", "m", "dl", "pthread", "rt", "util")
# Left out of the Python image, which every node unpacks on first use.
UNUSED = re.compile(r"/(test|idlelib|tkinter|turtledemo|ensurepip|lib2to3|config-[^/]+)$")
UNUSED_LIBRARIES = ("libpython", "libtcl", "libtk", "libgomp", "libitm", "libquadmath")


def store(debian: Path) -> Path:
    def build(path: Path) -> None:
        (path / "blobs").mkdir()
        pause = write_layer(path, lambda tar: tar.add(_find(debian, "catatonit"), "pause"))
        busybox = write_layer(path, lambda tar: _add_busybox(tar, _find(debian, "busybox")))
        python = write_layer(path, _add_python)
        write_image(path, PAUSE, [pause], ["/pause", "-P"])
        write_image(path, "library/busybox:latest", [busybox], ["sh"])
        write_image(path, "library/python:sandbox", [busybox, python], ["python3"])

    # The images are built again whenever this file changes.
    return programs.cached("images", Path(__file__).read_text() + debian.name, build)


def add_torch_placeholder(path: Path, debian: Path) -> None:
    """Adds `torch:sandbox` to the store at `path`, with an empty /opt/torch that `torch_image.py` fills."""

    def fill(tar: tarfile.TarFile) -> None:
        for folder in ("opt", "opt/torch", "etc", "etc/ssl", "etc/ssl/certs"):
            _add(tar, folder, tarfile.DIRTYPE, 0o755)
        _add(tar, TORCH_MARKER, tarfile.REGTYPE, 0o644)
        # obstore fails on a system with no certificates, even for plain HTTP.
        _add(tar, "etc/ssl/certs/ca-certificates.crt", tarfile.SYMTYPE, 0o777, target="/opt/torch/ssl/cacert.pem")

    (path / "blobs").mkdir(parents=True, exist_ok=True)
    busybox = write_layer(path, lambda tar: _add_busybox(tar, _find(debian, "busybox")))
    write_image(path, TORCH, [busybox, write_layer(path, fill)], ["python"], f"/opt/torch/bin:{PATH}")


def _find(debian: Path, program: str) -> Path:
    for folder in ("usr/bin", "bin"):
        if (debian / folder / program).exists():
            return debian / folder / program
    raise SandboxError(f"{debian} has no {program}")


def _add_busybox(tar: tarfile.TarFile, busybox: Path) -> None:
    """Adds the dynamically linked busybox and the host's glibc, because the static busybox cannot resolve names."""
    for folder in ("bin", "etc", "root", "home", "usr", "usr/bin", "var", "tmp", "var/tmp"):
        _add(tar, folder, tarfile.DIRTYPE, 0o1777 if folder.endswith("tmp") else 0o755)
    for name, text in ETC.items():
        _add(tar, name, tarfile.REGTYPE, 0o644, content=text.encode())
    tar.add(busybox, "bin/busybox")
    applets = {f"bin/{applet}" for applet in run(busybox, "--list").split()} - {"bin/busybox"}
    for name in [*sorted(applets), "usr/bin/env"]:
        _add(tar, name, tarfile.SYMTYPE, 0o777, target="/bin/busybox")
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", run("ldd", busybox))}
    glibc = next(path.parent for path in libraries if path.name.startswith("libc.so"))
    libraries |= {path for name in GLIBC for path in glibc.glob(f"lib{name}.so.[0-9]")}
    for library in sorted(libraries):
        tar.add(library.resolve(), str(library))


def _add_python(tar: tarfile.TarFile) -> None:
    prefix = programs.from_conda_forge("python", f"python={PYTHON}")
    python, library = f"bin/python{PYTHON}", f"lib/python{PYTHON}"
    # Bytecode that is valid whatever the files' times, or every container would compile it again.
    options = ("-qf", "-j0", "--invalidation-mode=unchecked-hash", "-x", "/(test|lib2to3|idlelib)/")
    run(prefix / python, "-I", "-m", "compileall", *options, prefix / library)
    shared = [f"lib/{path.name}" for path in prefix.glob("lib/*.so*") if not path.name.startswith(UNUSED_LIBRARIES)]
    for name in (python, library, *sorted(shared)):
        tar.add(prefix / name, f"usr/local/{name}", filter=lambda e: None if UNUSED.search(e.name) else e)
    for name in ("python", "python3"):
        _add(tar, f"usr/local/bin/{name}", tarfile.SYMTYPE, 0o777, target=f"python{PYTHON}")


def _add(tar: tarfile.TarFile, name: str, kind: bytes, mode: int, content: bytes = b"", target: str = "") -> None:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(content), target
    tar.addfile(entry, io.BytesIO(content))


def write_layer(path: Path, fill: Callable[[tarfile.TarFile], None]) -> dict[str, object]:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        fill(tar)
    return write_blob(path, f"{OCI}.layer.v1.tar", content.getvalue())


def write_image(
    path: Path, name: str, layers: list[dict[str, object]], command: list[str], search_path: str = PATH
) -> None:
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "config": {"Cmd": command, "Env": [f"PATH={search_path}"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    }
    media_type = f"{OCI}.manifest.v1+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": write_blob(path, f"{OCI}.config.v1+json", json.dumps(config).encode()),
        "layers": layers,
    }
    tag = path / "tags" / name
    tag.parent.mkdir(parents=True, exist_ok=True)
    tag.write_text(str(write_blob(path, media_type, json.dumps(manifest).encode())["digest"]))


def write_blob(path: Path, media_type: str, content: bytes) -> dict[str, object]:
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    (path / "blobs" / digest).write_bytes(content)
    return {"mediaType": media_type, "digest": digest, "size": len(content)}
