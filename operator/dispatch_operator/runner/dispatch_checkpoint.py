"""Isolated checkpoints: `resume()` and `publish(step, path)`. Python 3.8+, standard library only.

`dispatch-checkpoint` does the same in sh: change both or neither. The format is in docs/checkpoints.md.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_NUMBER = "(?:0|[1-9][0-9]{0,14})"
_NO_CHECKPOINT = ("none", "-")


class CheckpointError(Exception):
    """The message says what to change."""


def resume() -> str | None:
    """The checkpoint that this execution starts from, the same for every rank and every call."""
    job, own, epoch = _settings()
    _, path = _start(job, own, epoch)
    return None if path == "-" else str(_existing(job, path))


def publish(step: int | str, path: str | os.PathLike[str]) -> None:
    """Offer a finished file or folder to later executions, then prune. Never change it afterwards."""
    job, own, epoch = _settings()
    name = f"{epoch}-{_number('STEP', step)}"
    keep = _number("DISPATCH_CHECKPOINT_KEEP", os.getenv("DISPATCH_CHECKPOINT_KEEP") or 3)
    if keep < 1:
        raise CheckpointError("DISPATCH_CHECKPOINT_KEEP must be 1 or more")
    data = Path(path).resolve()
    if not os.fspath(path) or not data.exists():
        raise CheckpointError(f"{path} does not exist")
    if job / own not in data.parents or "\n" in str(data):
        raise CheckpointError(f"{path} must lie under {job / own} and hold no newline")
    start = _start(job, own, epoch)
    marker, entry = job / "pub" / name, (name, str(data.relative_to(job)))
    if not marker.exists():
        _sync_tree(data)
        _write_once(marker, entry)
    if _read(marker) not in (entry, None):
        _warn(f"step {step} was already published with another path, which stands")
    _prune(job, own, epoch, keep, start)


def _settings() -> tuple[Path, str, int]:
    if os.getenv("DISPATCH_CHECKPOINT_MODE") == "shared":
        raise CheckpointError("this helper serves isolated checkpoints only; spec.checkpoint.mode is shared")
    folder = os.getenv("DISPATCH_CHECKPOINT_DIR")
    if not folder:
        raise CheckpointError("this job has no checkpoint: set spec.checkpoint")
    epoch = _number("DISPATCH_EPOCH", os.getenv("DISPATCH_EPOCH", ""))
    own = "exec/" + os.getenv("DISPATCH_ATTEMPT", "")
    if "/".join(Path(folder).parts[-2:]) != own:
        raise CheckpointError("DISPATCH_CHECKPOINT_DIR must end in /exec/$DISPATCH_ATTEMPT")
    return Path(folder).parent.parent.resolve(), own, epoch


def _start(job: Path, own: str, epoch: int) -> tuple[str, str]:
    for folder in (own, "fence", "pub", "start"):
        (job / folder).mkdir(parents=True, exist_ok=True)
    # Write the fence before choosing, so that older executions do not prune what we choose.
    fence, start = job / f"fence/{epoch}", job / f"start/{epoch}"
    _write_once(fence, (str(epoch), own))
    if _read(fence) != (str(epoch), own):
        raise CheckpointError(f"{fence} is damaged or belongs to another execution")
    if not start.exists():
        try:
            entry, other = _choose(job, epoch), os.getenv("DISPATCH_CHECKPOINT_FROM")
            if other and not entry:
                _import_checkpoint(Path(other), job, own, start)
            else:
                _write_once(start, entry or _NO_CHECKPOINT)
        except (CheckpointError, OSError):
            if not start.exists():  # Otherwise another rank has chosen the start.
                raise
    return _read_start(start)


def _choose(job: Path, epoch: int | None = None) -> tuple[str, str] | None:
    # List markers before starts: then no listed marker is newer than a start file that we miss.
    markers = _list(job / "pub")
    for last in _list(job / "start"):
        start = job / "start" / last
        if not (_read(start) or _valid_path(job, "fence", last)):
            continue  # A stray file: no execution had this epoch.
        if epoch is not None and int(last) >= epoch:
            raise CheckpointError(f"superseded: epoch {last} has already started")
        for name in markers:
            if name.startswith(last + "-") and (path := _valid_path(job, "pub", name)):
                return name, path
        entry = _read_start(start)
        if entry != _NO_CHECKPOINT:
            _existing(job, entry[1])
        return entry
    return None


def _import_checkpoint(other: Path, job: Path, own: str, start: Path) -> None:
    """Link the checkpoint of `resumeFrom` into our folder, out of reach of that job's pruning."""
    for _ in range(20):
        before = _list(other / "pub") if (other / "pub").is_dir() else []
        copy = Path(tempfile.mkdtemp(prefix=".from.", dir=job / own))
        try:
            entry = _choose(other) if (other / "start").is_dir() else None
            if not entry:
                raise CheckpointError(f"resumeFrom: no job has started in {other}")
            if entry != _NO_CHECKPOINT:
                data = other / entry[1]
                copy.chmod(0o755)
                if data.is_dir():
                    shutil.copytree(data, copy / data.name, symlinks=True, copy_function=_link_or_copy)
                else:
                    _link_or_copy(str(data), str(copy / data.name))
                _sync_tree(copy)
                entry = "from", f"{own}/{copy.name}/{data.name}"
            # That job prunes only after adding a marker, so an unchanged list means that our copy is complete.
            if _list(other / "pub") == before:
                if entry == _NO_CHECKPOINT:
                    _warn(f"resumeFrom: nothing was published in {other}")
                _write_once(start, entry)
                return
        except (CheckpointError, OSError):
            if not before or _list(other / "pub") == before:
                raise
        finally:
            if copy.name not in (_read(start) or _NO_CHECKPOINT)[1]:
                _remove(copy)
    raise CheckpointError(f"resumeFrom: {other} keeps changing; stop that job first")


def _prune(job: Path, own: str, epoch: int, keep: int, start: tuple[str, str]) -> None:
    # List markers before fences: an execution whose fence we miss will see the newest of these markers.
    markers = _list(job / "pub")
    fences = {int(name): path for name in _list(job / "fence") if (path := _valid_path(job, "fence", name))}
    if max(fences, default=0) > epoch:
        _warn("superseded: a later execution has started, so this checkpoint may be void")
        return
    kept, unneeded = [start[1]], []
    for name in markers:
        owner, path = int(name.split("-")[0]), _valid_path(job, "pub", name)
        if owner == epoch and path and len(kept) <= keep:
            kept.append(path)
        elif owner <= epoch and name != start[0]:
            _remove(job / "pub" / name)
            unneeded.append(path)
    for path in unneeded + [path for path in fences.values() if path != own]:
        if path and not any(f"{path}/".startswith(f"{k}/") or k.startswith(f"{path}/") for k in kept):
            _remove(job / path)


def _list(folder: Path) -> list[str]:
    """Well-formed names, newest first."""
    pattern = f"{_NUMBER}-{_NUMBER}" if folder.name == "pub" else _NUMBER
    names = [file.name for file in folder.iterdir() if re.fullmatch(pattern, file.name)]
    return sorted(names, key=lambda name: [-int(part) for part in name.split("-")])


def _read(file: Path) -> tuple[str, str] | None:
    try:
        text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
    except FileNotFoundError:
        return None
    if text.startswith("v1 none -\n"):
        return _NO_CHECKPOINT
    match = re.match("v1 ([^ \n]+) (exec/.+)\n", text)
    return (match[1], match[2]) if match and not {"", ".", ".."} & set(match[2].split("/")) else None


def _valid_path(job: Path, kind: str, name: str) -> str | None:
    """The path in an undamaged fence, or in an undamaged marker whose data is still there."""
    label, path = _read(job / kind / name) or _NO_CHECKPOINT
    return path if label == name and (kind == "fence" or (job / path).exists()) else None


def _read_start(file: Path) -> tuple[str, str]:
    entry = _read(file)
    if not entry:
        raise CheckpointError(f"{file} is damaged")
    return entry


def _existing(job: Path, path: str) -> Path:
    if not (job / path).exists():
        raise CheckpointError(f"the checkpoint to resume from is gone: {job / path}")
    return job / path


def _write_once(file: Path, entry: tuple[str, str]) -> None:
    """Write a complete temporary file, then link it into place, so that the first writer wins."""
    if file.exists():
        return
    with tempfile.NamedTemporaryFile(prefix=".tmp.", dir=file.parent) as draft:
        draft.write(os.fsencode(f"v1 {entry[0]} {entry[1]}\n"))
        draft.flush()
        Path(draft.name).chmod(0o644)
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, file)
        except FileExistsError:
            pass
        except OSError as error:
            raise CheckpointError(f"cannot link {file}; the volume needs hard links: {error}") from error
    _sync(file.parent)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Another user's file, or another mount.
        shutil.copy(source, target)


def _sync_tree(top: Path) -> None:
    for path in (*top.rglob("*"), top, top.parent):
        _sync(path)


def _sync(path: Path) -> None:
    if path.is_symlink() or not (path.is_file() or path.is_dir()):
        return
    # Some file systems cannot sync a folder.
    with suppress(OSError if path.is_dir() else FileNotFoundError):
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def _number(what: str, value: object) -> int:
    if not re.fullmatch("0*[0-9]{1,15}", str(value)):
        raise CheckpointError(f"{what} must be a whole number of up to 15 digits, not '{value}'")
    return int(str(value))


def _warn(message: str) -> None:
    print(f"dispatch-checkpoint: {message}", file=sys.stderr)
