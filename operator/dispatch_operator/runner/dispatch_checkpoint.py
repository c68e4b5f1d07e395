"""Isolated checkpoints: `resume()`, `publish(step, path)` and `pinned(name)`. Python 3.8+.

On a volume this file needs only the standard library. `dispatch-checkpoint` does the same in sh: change both or
neither. The format is in docs/checkpoints.md.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

with suppress(ImportError):  # A script may carry a copy of this file alone.
    import dispatch_progress
    from dispatch_progress import progress as progress

_NUMBER = "(?:0|[1-9][0-9]{0,14})"
_PIN = "[A-Za-z0-9][-A-Za-z0-9_.]{0,62}"


class CheckpointError(Exception):
    """The message says what to change."""


def resume() -> str | None:
    """The checkpoint that this execution starts from, the same for every rank and every call."""
    execution = Execution()
    start = execution.start()
    execution.report_resume()
    return None if start.path == "-" else str(execution.storage.resume(start))


def publish(
    step: int | str, path: str | os.PathLike[str], *, pin: str | Iterable[str] = (), whole: bool = False
) -> None:
    """Offer a finished file or folder to later executions, then prune. Never change it afterwards.

    It is kept until a higher step takes each name in `pin`. In a bucket every node must publish its part of the step,
    unless one says that it has the `whole`.
    """
    if Execution.trainer_publishes:
        warn("the Trainer publishes by itself, so this call of publish does nothing")
        return
    Execution().publish(step, path, [pin] if isinstance(pin, str) else list(pin), whole)


def pinned(name: str) -> str | None:
    """The checkpoint that holds this pin, whichever execution published it."""
    execution = Execution()
    path = execution.latest().pins.get(name)
    return None if path is None else str(execution.storage.fetch(path))


class Record(NamedTuple):
    """A fence, a start file or a marker."""

    label: str
    path: str
    pins: dict[str, str]

    def encode(self) -> bytes:
        lines = [f"v1 {self.label} {self.path}", *(f"pin {name} {path}" for name, path in self.pins.items())]
        return os.fsencode("\n".join(lines) + "\n")

    @classmethod
    def decode(cls, content: bytes) -> Record | None:
        text = os.fsdecode(content)
        if text.startswith("v1 none -\n"):
            return _NO_CHECKPOINT
        first = re.match("v1 ([^ \n]+) (exec/.+)\n", text)
        pins = {name: path for name, path in re.findall(f"\npin ({_PIN}) (exec/.+)(?=\n)", text) if is_plain(path)}
        return cls(first[1], first[2], pins) if first and is_plain(first[2]) else None


_NO_CHECKPOINT = Record("none", "-", {})


class Execution:
    """The protocol, as this execution takes part in it. It is the same on a volume and in a bucket."""

    trainer_publishes = False
    _imported_step = ""
    """The step of another job's checkpoint, if this process copied it. The start file does not say."""

    def __init__(self) -> None:
        if os.getenv("DISPATCH_CHECKPOINT_MODE") == "shared":
            raise CheckpointError("this helper serves isolated checkpoints only; spec.checkpoint.mode is shared")
        folder = os.getenv("DISPATCH_CHECKPOINT_DIR")
        if not folder:
            raise CheckpointError("this job has no checkpoint: set spec.checkpoint")
        self.epoch = number("DISPATCH_EPOCH", os.getenv("DISPATCH_EPOCH", ""))
        self.own = "exec/" + os.getenv("DISPATCH_ATTEMPT", "")
        if "/".join(Path(folder).parts[-2:]) != self.own:
            raise CheckpointError("DISPATCH_CHECKPOINT_DIR must end in /exec/$DISPATCH_ATTEMPT")
        self.job = Path(folder).parent.parent.resolve()
        self.storage = self._open(os.getenv("DISPATCH_CHECKPOINT_URL") or str(self.job))
        self._reports = bool(os.getenv("DISPATCH_PROGRESS")) and "dispatch_progress" in globals()

    def start(self) -> Record:
        _note_use()
        storage, fence, start = self.storage, f"fence/{self.epoch}", f"start/{self.epoch}"
        storage.prepare(self.own)
        # Write the fence before choosing, so that older executions do not prune what we choose.
        record = Record(str(self.epoch), self.own, {})
        storage.write_once(fence, record)
        if storage.read(fence) != record:
            raise CheckpointError(f"{storage}/{fence} is damaged or belongs to another execution")
        if not storage.has(start):
            storage.check_write_once(fence, record)
            try:
                chosen = _choose(storage, self.epoch)
                if not chosen and (other := self._other_job()):
                    self._import_checkpoint(other, start)
                else:
                    storage.write_once(start, chosen or _NO_CHECKPOINT)
            except (CheckpointError, OSError):
                if not storage.has(start):  # Otherwise another rank has chosen the start.
                    raise
        return _read_start(storage, start)

    def latest(self) -> Record:
        """What a successor would now resume from."""
        start = self.start()
        return _newest(_markers(self.storage, _list(self.storage, "pub"), self.epoch), start)

    def superseded(self) -> bool:
        later = (name for name in _list(self.storage, "fence") if int(name) > self.epoch)
        return any(_valid(self.storage, "fence", name) for name in later)

    def report_resume(self) -> None:
        """Says which execution published our start, and when, as that one may never have been heard from."""
        with suppress(CheckpointError, OSError):
            label = _read_start(self.storage, f"start/{self.epoch}").label if self._reports else ""
            if "-" in label:
                at = self.storage.written_at(f"pub/{label}")
                dispatch_progress.resumed(f"{label.replace('-', ',')},{int(at) if at else ''}")
            elif label == "from":
                dispatch_progress.resumed(f"0,{self._imported_step},")
            elif label and os.getenv("DISPATCH_CHECKPOINT_RERUN") == "1":
                dispatch_progress.resumed(",,")

    def report_others_publish(self) -> None:
        """In a bucket any node may complete a step, and in a large job the operator reads only some of them."""
        if not (self._reports and self.storage.parts > 1 and os.getenv("DISPATCH_RANK") == "0"):
            return
        with suppress(CheckpointError, OSError):
            for name in [name for name in _list(self.storage, "pub") if name.startswith(f"{self.epoch}-")][:1]:
                if (at := self.storage.written_at(f"pub/{name}")) and not self.superseded():
                    dispatch_progress.published(int(name.partition("-")[2]), at)

    def publish(self, step: int | str, path: str | os.PathLike[str], pins: Sequence[str], whole: bool) -> None:
        label = f"{self.epoch}-{number('STEP', step)}"
        keep = number("DISPATCH_CHECKPOINT_KEEP", os.getenv("DISPATCH_CHECKPOINT_KEEP") or 3)
        if keep < 1:
            raise CheckpointError("DISPATCH_CHECKPOINT_KEEP must be 1 or more")
        if bad := [name for name in pins if not re.fullmatch(_PIN, name)]:
            raise CheckpointError(f"a pin's name must be up to 63 letters, digits and -_., not '{bad[0]}'")
        data, storage, marker = Path(path).resolve(), self.storage, f"pub/{label}"
        if not os.fspath(path) or not (data.exists() or (storage.parts > 1 and not whole)):
            raise CheckpointError(f"{path} does not exist")
        if self.job / self.own not in data.parents or "\n" in str(data):
            raise CheckpointError(f"{path} must lie under {self.job / self.own} and hold no newline")
        start = self.start()
        if not storage.has(marker):
            inside = str(data.relative_to(self.job))
            offer = Record(label, inside, dict.fromkeys([*pins, *_best_pin(data)], inside))
            if (stored := storage.store(offer, keep, whole)) is None:
                self.report_others_publish()
                return  # The node that stores the last part goes on from here.
            storage.write_once(marker, stored)
        if published := storage.read(marker):
            if set(pins) - published.pins.keys():
                raise CheckpointError(f"step {step} was already published without this pin; pin it as you publish")
            if storage.local(published.path) not in (data, None):
                warn(f"step {step} was already published with another path, which stands")
        self._prune(keep, start, number("STEP", step))

    def _open(self, place: str) -> Volume:
        if not os.getenv("DISPATCH_CHECKPOINT_URL"):
            return Volume(place)
        from dispatch_bucket import Bucket

        return Bucket(place, self.job)

    def _other_job(self) -> Volume | None:
        if place := os.getenv("DISPATCH_CHECKPOINT_FROM"):
            return self._open(place)
        # A batch's task may have run in earlier jobs.
        for uid in os.getenv("DISPATCH_CHECKPOINT_EARLIER", "").split():
            root, _, task = str(self.storage).rsplit("/", 2)
            if _list(other := self._open(f"{root}/{uid}/{task}"), "start"):
                return other
        return None

    def _import_checkpoint(self, other: Volume, start: str) -> None:
        """Copy another job's checkpoint and pins into our folder, out of reach of that job's pruning."""
        storage = self.storage
        for _ in range(20):
            before, copy = _list(other, "pub"), f"{self.own}/.from.{os.urandom(6).hex()}"
            try:
                chosen = _choose(other)
                if not chosen:
                    raise CheckpointError(f"resumeFrom: no job has started in {other}")
                step = chosen.label.partition("-")[2]
                if chosen != _NO_CHECKPOINT:
                    folders = {path: f"{copy}/.pin.{name}" for name, path in chosen.pins.items()}
                    folders[chosen.path] = copy
                    copies = {path: storage.copy(other, _existing(other, path), to) for path, to in folders.items()}
                    chosen = Record("from", copies[chosen.path], {n: copies[path] for n, path in chosen.pins.items()})
                # That job prunes only after adding a marker, so an unchanged list means that our copy is complete.
                if _list(other, "pub") == before:
                    if chosen == _NO_CHECKPOINT and os.getenv("DISPATCH_CHECKPOINT_FROM"):
                        warn(f"resumeFrom: nothing was published in {other}")
                    storage.write_once(start, chosen)
                    self._imported_step = step if storage.read(start) == chosen else ""
                    return
            except (CheckpointError, OSError):
                if not before or _list(other, "pub") == before:
                    raise
            finally:
                if not (storage.read(start) or _NO_CHECKPOINT).path.startswith(copy):
                    storage.remove(copy)
        raise CheckpointError(f"resumeFrom: {other} keeps changing; stop that job first")

    def _prune(self, keep: int, start: Record, step: int) -> None:
        # List markers before fences: an execution whose fence we miss will see the newest of these markers.
        storage = self.storage
        names = _list(storage, "pub")
        fences = [fence for name in _list(storage, "fence") if (fence := _valid(storage, "fence", name))]
        if any(int(fence.label) > self.epoch for fence in fences):
            warn("superseded: a later execution has started, so this checkpoint may be void")
            return
        if self._reports:  # Only now is it certain that a successor will see it.
            dispatch_progress.published(step, time.time())
        kept, unneeded = [start.path, *start.pins.values()], []
        held: set[str] = set()
        for name in names:
            owner, marker = int(name.split("-")[0]), _valid(storage, "pub", name)
            if owner == self.epoch and marker and (keep > 0 or marker.pins.keys() - held):
                keep -= 1
                kept.append(marker.path)
                held.update(marker.pins)
            elif owner <= self.epoch and name != start.label:
                storage.remove(f"pub/{name}")
                unneeded += [marker.path] if marker else []
        for path in unneeded + [fence.path for fence in fences if fence.path != self.own]:
            if not overlaps(path, kept):
                storage.remove(path)


class Volume:
    """A job's folder on a shared file system. Paths are relative to it. `Bucket` overrides every method."""

    parts = 1
    """How many nodes must each store their part of a checkpoint."""

    def __init__(self, place: str) -> None:
        self._place, self._root = place, Path(place)

    def __str__(self) -> str:
        return self._place

    def prepare(self, own: str) -> None:
        for folder in (own, "fence", "pub", "start"):
            (self._root / folder).mkdir(parents=True, exist_ok=True)

    def names(self, folder: str) -> list[str]:
        try:
            return [file.name for file in (self._root / folder).iterdir()]
        except FileNotFoundError:
            return []

    def has(self, name: str) -> bool:
        return (self._root / name).exists()

    def has_checkpoint(self, path: str) -> bool:
        return self.has(path)

    def written_at(self, name: str) -> float | None:
        with suppress(FileNotFoundError):
            return (self._root / name).stat().st_mtime
        return None

    def read(self, name: str) -> Record | None:
        file = self._root / name
        try:
            return Record.decode(file.read_bytes()) if file.is_file() else None
        except FileNotFoundError:
            return None

    def write_once(self, name: str, record: Record) -> None:
        """Write a complete temporary file, then link it into place, so that the first writer wins."""
        file = self._root / name
        if file.exists():
            return
        with tempfile.NamedTemporaryFile(prefix=".tmp.", dir=file.parent) as draft:
            draft.write(record.encode())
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

    def check_write_once(self, name: str, record: Record) -> None:
        """A link never replaces a file, so there is nothing to check."""

    def store(self, offer: Record, keep: int, whole: bool) -> Record | None:
        """Make the data durable. Gives the marker to write, or None while other nodes' parts are missing."""
        _sync_tree(self._root / offer.path)
        return offer

    def local(self, path: str) -> Path | None:
        """Where a checkpoint is, if that needs no download."""
        return self._root / path

    def fetch(self, path: str) -> Path:
        return self._root / _existing(self, path)

    def resume(self, start: Record) -> Path:
        return self.fetch(start.path)

    def copy(self, other: Volume, path: str, folder: str) -> str:
        source = other._root / path
        link_tree(source, self._root / folder / source.name)
        (self._root / folder).chmod(0o755)
        _sync_tree(self._root / folder)
        return f"{folder}/{source.name}"

    def remove(self, path: str) -> None:
        remove_tree(self._root / path)


def _choose(storage: Volume, epoch: int | None = None) -> Record | None:
    # List markers before starts: then no listed marker is newer than a start file that we miss.
    names = _list(storage, "pub")
    for last in _list(storage, "start"):
        start = storage.read(f"start/{last}")
        if not (start or _valid(storage, "fence", last)):
            continue  # A stray file: no execution had this epoch.
        if epoch is not None and int(last) >= epoch:
            raise CheckpointError(f"superseded: epoch {last} has already started")
        if markers := _markers(storage, names, int(last)):
            return _newest(markers, start or _NO_CHECKPOINT)
        start = _read_start(storage, f"start/{last}")
        if start != _NO_CHECKPOINT:
            _existing(storage, start.path)
        return start
    return None


def _markers(storage: Volume, names: list[str], epoch: int) -> list[Record]:
    return [marker for name in names if name.startswith(f"{epoch}-") and (marker := _valid(storage, "pub", name))]


def _newest(markers: list[Record], start: Record) -> Record:
    """An execution's highest step. Each pin belongs to the highest step that took it."""
    records = [*markers, start]
    return records[0]._replace(pins={name: path for one in reversed(records) for name, path in one.pins.items()})


def _list(storage: Volume, folder: str) -> list[str]:
    """Well-formed names, newest first."""
    pattern = f"{_NUMBER}-{_NUMBER}" if folder == "pub" else _NUMBER
    names = [name for name in storage.names(folder) if re.fullmatch(pattern, name)]
    return sorted(names, key=lambda name: [-int(part) for part in name.split("-")])


def _valid(storage: Volume, kind: str, name: str) -> Record | None:
    """An undamaged fence, or an undamaged marker whose data is still there."""
    record = storage.read(f"{kind}/{name}")
    intact = record and record.label == name and (kind == "fence" or storage.has_checkpoint(record.path))
    return record if intact else None


def _read_start(storage: Volume, name: str) -> Record:
    record = storage.read(name)
    if not record:
        raise CheckpointError(f"{storage}/{name} is damaged")
    return record


def _existing(storage: Volume, path: str) -> str:
    if not storage.has_checkpoint(path):
        raise CheckpointError(f"the checkpoint to resume from is gone: {storage}/{path}")
    return path


def _best_pin(data: Path) -> list[str]:
    """Transformers notes its best checkpoint in each one, and goes on with the last model if that is gone."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if Path(json.loads((data / "trainer_state.json").read_bytes())["best_model_checkpoint"]).name == data.name:
            return ["best"]
    return []


def _note_use() -> None:
    """Removes only the mark's line, since a result may follow it."""
    with suppress(OSError):
        note = Path(os.getenv("DISPATCH_CHECKPOINT_UNUSED", ""))
        mark, _, rest = note.read_bytes().partition(b"\n")
        if mark.startswith(b"dispatch-checkpoint: unused"):
            note.write_bytes(rest)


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


def link_tree(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy, dirs_exist_ok=True)
    else:
        _link_or_copy(str(source), str(target))


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Another user's file, or another mount.
        shutil.copy(source, target)


def remove_tree(path: Path) -> None:
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def overlaps(path: str, others: Iterable[str]) -> bool:
    """Whether it is one of the others, contains one, or is inside one."""
    return any(f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/") for other in others)


def is_plain(path: str) -> bool:
    return not {"", ".", ".."} & set(path.split("/"))


def number(what: str, value: object) -> int:
    if not re.fullmatch("0*[0-9]{1,15}", str(value)):
        raise CheckpointError(f"{what} must be a whole number of up to 15 digits, not '{value}'")
    return int(str(value))


def warn(message: str) -> None:
    print(f"dispatch-checkpoint: {message}", file=sys.stderr, flush=True)
