"""Reads notes: small files in an attempt's folder, with facts that Slurm does not keep, or forgets after a job ends.

notes.sh writes them. With them we can tell how a job ended while the operator was down, even without accounting.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Literal

from dispatch_adapters.slurm.queries import parse_time
from dispatch_adapters.slurm.shell import Shell

NoteKind = Literal["opened", "stopped", "start", "helper", "end", "requeued"]
"""notes.sh says what each means. The names are fixed, since running jobs write and read them."""


@dataclass(frozen=True)
class Note:
    at: datetime | None
    words: tuple[str, ...]


@dataclass
class Notes:
    """The notes of one Slurm job, by run and kind."""

    entries: dict[tuple[int, str], Note] = field(default_factory=dict)

    def get(self, kind: NoteKind, run: int = 0) -> Note | None:
        return self.entries.get((run, kind))

    @property
    def ever_ran(self) -> bool:
        return any(kind in ("start", "end") for _, kind in self.entries)

    @property
    def restarts(self) -> int:
        return max((run + (kind == "requeued") for run, kind in self.entries), default=0)


@cache
def read_script(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def in_folder(folder: str, commands: str) -> str:
    """A script that runs in the attempt's folder, with the functions of notes.sh."""
    return f"{read_script('notes.sh')}\ncd {shlex.quote(folder)} || exit\n{commands}"


async def read(shell: Shell, folder: str, commands: str = "") -> Mapping[str, Notes]:
    """Runs `commands`, then reads the notes, by Slurm job id. There are none if someone has removed the folder."""
    present = f"[ -d {shlex.quote(folder)}/notes ] || exit 0\n"
    dump = "find notes -type f ! -name '.*' -exec cat {} +"
    found: dict[str, Notes] = {}
    for line in (
        await shell.output("reading the job's notes", present + in_folder(folder, commands + dump))
    ).splitlines():
        match line.split():
            case [slurm_id, run, kind, at, *words] if run.isdecimal():
                found.setdefault(slurm_id, Notes()).entries[int(run), kind] = Note(parse_time(at), tuple(words))
    return found
