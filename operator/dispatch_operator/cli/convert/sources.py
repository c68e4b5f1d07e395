"""Reads the files to convert. Besides YAML and JSON documents, they may be shell scripts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from yaml.reader import Reader, ReaderError

from dispatch_operator.cli.manifests import read_files
from dispatch_operator.client.manifests.files import File, Manifest

_SCRIPT = re.compile(r"\A\s*#! ?/|^#SBATCH\s", re.MULTILINE)
_EXPECTED = "a Kubernetes object, a DPDispatcher submission, or a script that starts with #!"


class _ScriptReader(Reader):
    """Unlike YAML, a script may hold control characters, such as those of a colour. sbatch refuses only NUL."""

    def check_printable(self, data: str) -> None:
        if "\0" in data:
            super().check_printable(data)


@dataclass(frozen=True)
class Source:
    place: str
    stem: str
    content: Manifest | str


def read(names: Sequence[str], *, recursive: bool) -> list[Source]:
    return [source for file in read_files(names, recursive=recursive) for source in _sources(file)]


def _sources(file: File) -> list[Source]:
    if script := _script(file.data):
        return [Source(file.name, file.stem, script)]
    return [Source(manifest.place, file.stem, manifest) for manifest in file.manifests(_EXPECTED)]


def _script(data: bytes) -> str | None:
    try:
        text = re.sub(r"\r\n?", "\n", _ScriptReader(data).prefix(len(data) + 1).strip("\ufeff\0"))
    except ReaderError:
        # It is then read as a document, which fails in the same way and reports it.
        return None
    return text if _SCRIPT.search(text) else None
