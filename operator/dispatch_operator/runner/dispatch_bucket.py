"""A job's checkpoints in an object store, through obstore. Create-if-absent takes the place of the hard link.

Ranks write to a scratch folder on their own node. Publishing uploads that node's part, and resuming downloads all
parts. The layout is in docs/checkpoints.md.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import dispatch_checkpoint
from dispatch_checkpoint import CheckpointError, Record, Volume, is_plain, number, overlaps, remove_tree, warn

T = TypeVar("T")
_MIB = 1024**2
_RANGE = 16 * _MIB
_REQUESTS_AT_ONCE = 12
# S3 takes an object in at most 10,000 pieces, and copies at most 5 GB by itself.
_MAX_PIECES, _MAX_COPY = 9000, 5 * 1000**3


class Bucket(Volume):
    def __init__(self, place: str, scratch: Path) -> None:
        super().__init__(place)
        try:
            from obstore import exceptions, store
        except ImportError as error:
            fix = "add it to the image, or `pip install obstore` to spec.setup"
            raise CheckpointError(f"spec.checkpoint.url needs obstore in {sys.executable}; {fix} ({error})") from None
        self._scratch, self._errors = scratch, exceptions
        self.parts = number("DISPATCH_CHECKPOINT_PARTS", os.getenv("DISPATCH_CHECKPOINT_PARTS") or 1)
        self._node = str(number("DISPATCH_RANK", os.getenv("DISPATCH_RANK")) if self.parts > 1 else 0)
        scheme, _, bucket, self._prefix = place.split("/", 3)
        with self._explained():
            self._client = store.from_url(f"{scheme}//{bucket}")

    def prepare(self, own: str) -> None:
        (self._scratch / own).mkdir(parents=True, exist_ok=True)

    def names(self, folder: str) -> list[str]:
        return [one["path"].rpartition(f"/{folder}/")[2] for one in self._objects(folder)]

    def has(self, name: str) -> bool:
        return self.written_at(name) is not None

    def written_at(self, name: str) -> float | None:
        with self._explained(), suppress(FileNotFoundError):
            return float(self._client.head(self._key(name))["last_modified"].timestamp())
        return None

    def has_checkpoint(self, path: str) -> bool:
        return self.has(f"{path}/index.json")

    def read(self, name: str) -> Record | None:
        return Record.decode(self._get(name) or b"")

    def write_once(self, name: str, record: Record) -> None:
        if not self.has(name):
            self._create(name, record.encode())

    def check_write_once(self, name: str, record: Record) -> None:
        """Writes an existing record again, which a store that heeds the condition refuses."""
        with self._explained(), suppress(self._errors.AlreadyExistsError):
            self._client.put(self._key(name), record.encode(), mode="create")
            fix = "use a store, or a version of it, that supports conditional writes"
            raise CheckpointError(f"{self} ignores create-if-absent, so it cannot fence a lost execution; {fix}")

    def store(self, offer: Record, keep: int, whole: bool) -> Record | None:
        own, step = "/".join(offer.path.split("/")[:2]), offer.label.partition("-")[2]
        path = f"{own}/{step}"
        # Of a node's processes one uploads, and the others wait for it.
        with self._locked():
            if not self.has(f"{path}/parts/{self._node}"):
                self._upload(offer, path)
                self._prune_scratch(own, step, offer, keep)
        nodes = [self._node] if whole else self.names(f"{path}/parts")
        if not whole and len(nodes) < self.parts:
            return None
        parts = _each(lambda node: self._json(f"{path}/parts/{node}"), sorted(nodes, key=int))
        if not any(part["files"] or part["folders"] for part in parts):
            raise CheckpointError(f"{self._scratch / offer.path} does not exist on any node")
        # The index fixes which parts belong to the checkpoint, whatever is uploaded later.
        self._create(f"{path}/index.json", json.dumps({"version": 1, "parts": parts}).encode())
        return Record(offer.label, path, {pin: path for part in parts for pin in part["pins"]})

    def local(self, path: str) -> Path | None:
        return None

    def fetch(self, path: str) -> Path:
        """Each file goes to the place that it had in its node's scratch folder."""
        parts = [part for part in self._json(f"{path}/index.json")["parts"] if part["files"] or part["folders"]]
        # Where nodes wrote a file of the same name, each gets its own back.
        parts.sort(key=lambda part: (part["node"] == self._node, -int(part["node"])))
        files = {name: (part["node"], *facts) for part in parts for name, facts in part["files"].items()}
        folders = [name for part in parts for name in part["folders"]]
        if not all(name.startswith("exec/") and is_plain(name) for name in (*files, *folders)):
            raise CheckpointError(f"{self}/{path}/index.json is damaged")
        with self._locked():
            for name in folders:
                (self._scratch / name).mkdir(parents=True, exist_ok=True)
            self._download(path, {name: facts for name, facts in files.items() if not (self._scratch / name).exists()})
        return self._scratch / str(parts[-1]["path"])

    def resume(self, start: Record) -> Path:
        folder = self.fetch(start.path)
        state_file = folder / "trainer_state.json"
        # Transformers looks for its best checkpoint at the path that this file names.
        if "best" in start.pins and state_file.is_file():
            best = self.fetch(start.pins["best"])
            with self._locked():
                state = {**json.loads(state_file.read_bytes()), "best_model_checkpoint": str(best)}
                (self._scratch / "draft").write_text(json.dumps(state, indent=2))
                (self._scratch / "draft").replace(state_file)
        return folder

    def copy(self, other: Volume, path: str, folder: str) -> str:
        assert isinstance(other, Bucket)
        target = f"{folder}/{path.rpartition('/')[2]}"

        def copy_object(one: Any) -> None:
            to = self._key(target) + one["path"][len(other._key(path)) :]
            if one["size"] <= _MAX_COPY:
                self._client.copy(one["path"], to)
            else:
                pieces = (self._range(one["path"], at, one["size"]) for at in range(0, one["size"], _RANGE))
                self._client.put(to, pieces, chunk_size=_piece_size(one["size"]))

        with self._explained():
            _each(copy_object, other._objects(path))
        return target

    def remove(self, path: str) -> None:
        # What cannot be removed now is tried again by a later publish, or a later execution.
        try:
            keys = [self._key(path)] if path.startswith("pub/") else [one["path"] for one in self._objects(path)]
            with self._explained(), suppress(FileNotFoundError):
                if keys:
                    self._client.delete(keys)
        except CheckpointError as error:
            warn(f"cannot prune {path}: {error}")

    def _upload(self, offer: Record, path: str) -> None:
        top = self._scratch / offer.path
        files, folders = [top] if top.is_file() else [], []
        for folder, _, names in os.walk(top, onerror=_raise, followlinks=True) if top.is_dir() else ():
            folders.append(str(Path(folder).relative_to(self._scratch)))
            files += [file for name in names if (file := Path(folder, name)).is_file()]
        facts = {str(f.relative_to(self._scratch)): (f.stat().st_size, f.stat().st_mode & 0o777) for f in files}
        large = sum(size > _RANGE for size, _ in facts.values())
        share = max(1, _REQUESTS_AT_ONCE // max(1, large))

        def put(name: str) -> None:
            key, size = self._data_key(path, self._node, name), _piece_size(facts[name][0])
            with (self._scratch / name).open("rb") as file:
                self._client.put(key, file, chunk_size=size, max_concurrency=share)

        with self._explained():
            _each(put, facts)
        part = {"node": self._node, "path": offer.path, "pins": list(offer.pins), "files": facts, "folders": folders}
        self._create(f"{path}/parts/{self._node}", json.dumps(part).encode())

    def _download(self, path: str, files: dict[str, tuple[str, int, int]]) -> None:
        """A file gets its name only when it is complete, so a download that was killed is not mistaken for it."""
        drafts = self._scratch / "downloading"
        remove_tree(drafts)
        drafts.mkdir()
        draft = {name: drafts / str(position) for position, name in enumerate(files)}
        for file in draft.values():
            file.touch()

        def get(name_and_offset: tuple[str, int]) -> None:
            name, offset = name_and_offset
            node, size, _ = files[name]
            content = self._range(self._data_key(path, node, name), offset, size)
            if len(content) != min(_RANGE, size - offset):
                raise CheckpointError(f"{self}/{path} is damaged: {name} is shorter than it was")
            with draft[name].open("r+b") as file:
                file.seek(offset)
                file.write(content)

        with self._explained():
            _each(get, [(name, at) for name, (_, size, _) in files.items() for at in range(0, size, _RANGE)])
        for name, (_, _, mode) in files.items():
            (self._scratch / name).parent.mkdir(parents=True, exist_ok=True)
            draft[name].chmod(mode)
            draft[name].replace(self._scratch / name)

    def _prune_scratch(self, own: str, step: str, offer: Record, keep: int) -> None:
        """The node keeps those of its own uploads that a volume would."""
        notes = self._scratch / "uploaded" / own
        notes.mkdir(parents=True, exist_ok=True)
        (notes / step).write_text(json.dumps([offer.path, list(offer.pins)]))
        steps = sorted((note.name for note in notes.iterdir()), key=int, reverse=True)
        kept, unneeded = [], []
        held: set[str] = set()
        for position, one in enumerate(steps):
            path, pins = json.loads((notes / one).read_text())
            if position < keep or set(pins) - held:
                kept.append(path)
                held.update(pins)
            else:
                (notes / one).unlink()
                unneeded.append(path)
        for path in (path for path in unneeded if not overlaps(path, kept)):
            remove_tree(self._scratch / path)
        if self.parts > 1 and steps[1:]:
            self._warn_if_alone(f"{own}/{steps[1]}", steps[1])

    def _warn_if_alone(self, path: str, step: str) -> None:
        if self.names(f"{path}/parts") == [self._node] and not self.has_checkpoint(path):
            fix = "publish on every node, or with `whole` if one has all the files"
            warn(f"step {step} does not count so far, since only node {self._node} has published it; {fix}")

    def _create(self, name: str, content: bytes) -> None:
        for attempt in range(8):
            with self._explained(), suppress(self._errors.AlreadyExistsError):
                self._client.put(self._key(name), content, mode="create")
                return
            # S3 also refuses while another writer is under way, and that one may fail.
            if self.has(name):
                return
            time.sleep(0.05 * 2**attempt)
        raise CheckpointError(f"cannot create {self}/{name}: the store says that it exists, and does not show it")

    def _get(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return bytes(self._client.get(self._key(name)).bytes())
        return None

    def _json(self, name: str) -> Any:
        if (content := self._get(name)) is None:
            raise CheckpointError(f"the checkpoint is gone: {self}/{name}")
        try:
            return json.loads(content)
        except ValueError:
            raise CheckpointError(f"{self}/{name} is damaged") from None

    def _range(self, key: str, offset: int, size: int) -> Any:
        """In ranges, because each request has a time limit, and one connection is slow."""
        return self._client.get_range(key, start=offset, end=min(size, offset + _RANGE))

    def _objects(self, folder: str) -> list[Any]:
        with self._explained():
            return list(self._client.list(self._key(folder)).collect())

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}"

    def _data_key(self, path: str, node: str, name: str) -> str:
        """A file's name can hold any byte, and a key cannot."""
        inside = quote(os.fsencode(name.split("/", 2)[2]), safe="/=+,@").replace("%", "!")
        return self._key(f"{path}/node-{node}/{inside}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._scratch / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.BaseError, FileNotFoundError, NotImplementedError) as error:
            reason = str(error).partition("\n\nDebug source")[0]
            fix = "check spec.checkpoint.url, that the bucket exists, and the credentials and endpoint in the job's env"
            raise CheckpointError(f"cannot use {self}; {fix}: {reason}") from None


def _each(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


def _piece_size(size: int) -> int:
    return max(8 * _MIB, size // _MAX_PIECES)


def _raise(error: OSError) -> None:
    raise error


def main() -> None:
    """The commands of `dispatch-checkpoint`, which has checked the arguments and cannot reach a bucket by itself."""
    command, arguments = sys.argv[1], sys.argv[2:]
    found = None
    try:
        if command == "publish":
            parser = argparse.ArgumentParser()
            parser.add_argument("--pin", action="append", default=[])
            parser.add_argument("--whole", action="store_true")
            dispatch_checkpoint.publish(*arguments[:2], **vars(parser.parse_args(arguments[2:])))
        elif command == "unused":
            sys.exit(bool(dispatch_checkpoint.Execution().storage.names("fence")))
        else:
            found = dispatch_checkpoint.pinned(arguments[0]) if arguments else dispatch_checkpoint.resume()
    except (CheckpointError, OSError) as error:
        sys.exit(f"dispatch-checkpoint: {error}")
    if found:
        sys.stdout.buffer.write(os.fsencode(found + "\n"))
