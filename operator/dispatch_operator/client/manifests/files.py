"""The objects in the files that a user names, found as kubectl finds them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.manifests import documents
from dispatch_operator.kube.resources import Document

MAX_MIB = 8
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Manifest:
    place: str
    """The file and the position in it, for messages."""
    document: Document

    @property
    def metadata(self) -> Document:
        metadata = self.document.get("metadata")
        return metadata if isinstance(metadata, dict) else {}


@dataclass(frozen=True)
class File:
    name: str
    stem: str
    data: bytes
    warn: documents.Warn

    def manifests(self, expected: str = "a Kubernetes object, with apiVersion and kind") -> Iterator[Manifest]:
        try:
            loaded = documents.load(self.data, lambda warning: self.warn(f"{self.name}: {warning}"))
        except ValueError as error:
            raise InvalidArgumentError(f"{self.name}: {error}") from None
        non_empty = [document for document in loaded if document is not None]
        for number, document in enumerate(non_empty, 1):
            yield from _objects(
                f"{self.name}, document {number}" if len(non_empty) > 1 else self.name, document, expected
            )


def read_files(
    sources: Sequence[str], warn: documents.Warn, *, recursive: bool = False, stdin: BinaryIO | None = None
) -> Iterator[File]:
    try:
        yield from (_read(path, stdin, warn) for source in sources for path in _paths(source, recursive))
    except OSError as error:
        raise InvalidArgumentError(f"{error.filename or 'standard input'}: {error.strerror}") from None


def _paths(source: str, recursive: bool) -> Sequence[Path | None]:
    """None stands for standard input."""
    if source == "-":
        return [None]
    if source.startswith(("http://", "https://")):
        raise InvalidArgumentError(f"{source}: a URL is not read; download it, or pipe it to -f -")
    if not (path := Path(source)).is_dir():
        return [path]
    entries = path.rglob("*") if recursive else path.iterdir()
    if files := sorted(entry for entry in entries if entry.suffix in _SUFFIXES and not entry.is_dir()):
        return files
    hint = "" if recursive else "; -R reads the folders below it"
    raise InvalidArgumentError(f"{source}: holds no {', '.join(_SUFFIXES)} file{hint}")


def _read(path: Path | None, stdin: BinaryIO | None, warn: documents.Warn) -> File:
    name, limit = str(path or "standard input"), MAX_MIB * 2**20
    if path:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    else:
        data = stdin.read(limit + 1) if stdin else b""
    if len(data) > limit:
        raise InvalidArgumentError(f"{name}: is larger than the limit of {MAX_MIB} MiB; split it")
    return File(name, path.stem if path else "", data, warn)


def _objects(place: str, document: Any, expected: str) -> Iterator[Manifest]:
    pending = [(place, document)]
    while pending:
        place, document = pending.pop()
        if not isinstance(document, dict):
            raise InvalidArgumentError(f"{place}: is not {expected}")
        if not (str(document.get("kind")).endswith("List") and "items" in document):
            yield Manifest(place, document)
        elif isinstance(items := document["items"] or [], list):
            pending += reversed([(f"{place}, items[{index}]", item) for index, item in enumerate(items)])
        else:
            raise InvalidArgumentError(f"{place}: items: must be a list")
