"""What `-f` names: documents as every command reads them, and shell scripts."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from yaml.reader import Reader, ReaderError

from dispatch_operator.cli import documents
from dispatch_operator.cli.files import MOST_MIB, Manifest, _files, _objects
from dispatch_operator.cli.terminal import UNREADABLE, CommandError, remark

_SCRIPT = re.compile(r"\A\s*#! ?/|^#SBATCH\s", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    place: str
    stem: str
    content: Manifest | str


def read(names: Sequence[str], *, recursive: bool) -> list[Source]:
    try:
        return [source for name in names for file in _files(name, recursive) for source in _read(file)]
    except OSError as error:
        raise CommandError(f"{error.filename or 'standard input'}: {error.strerror}", UNREADABLE) from None


def _read(file: Path | None) -> Iterator[Source]:
    name, stem, limit = str(file or "standard input"), file.stem if file else "", MOST_MIB * 2**20
    with file.open("rb") if file else nullcontext(sys.stdin.buffer if sys.stdin else BytesIO()) as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise CommandError(f"{name}: is larger than the limit of {MOST_MIB} MiB; split it", UNREADABLE)
    if script := _script(data):
        yield Source(name, stem, script)
        return
    try:
        loaded = documents.load(data, lambda warning: remark(f"warning: {name}: {warning}"))
    except ValueError as error:
        raise CommandError(f"{name}: {error}", UNREADABLE) from None
    filled = [document for document in loaded if document is not None]
    for number, document in enumerate(filled, 1):
        place = f"{name}, document {number}" if len(filled) > 1 else name
        if not isinstance(document, dict):
            what = "is not a Kubernetes object, a DPDispatcher submission, or a script that starts with #!"
            raise CommandError(f"{place}: {what}", UNREADABLE)
        yield from (Source(manifest.place, stem, manifest) for manifest in _objects(place, document))


def _script(data: bytes) -> str | None:
    try:
        text = re.sub(r"\r\n?", "\n", Reader(data).prefix(len(data) + 1).strip("\ufeff\0"))
    except ReaderError:
        # The reader of documents meets the same fault, and names it.
        return None
    return text if _SCRIPT.search(text) else None
