"""The notes in an attempt's folder: what Slurm does not remember, or forgets once a job has ended.

notes.sh writes them. They are what lets a site without accounting tell how a job ended while nobody looked.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Literal

from dispatch_adapters.slurm.queries import moment
from dispatch_adapters.slurm.shell import Shell

NoteKind = Literal["opened", "stopped", "start", "end", "requeued"]
"""notes.sh says what each means. The names are fixed, since running jobs write and read them."""


@dataclass(frozen=True)
class Note:
    at: datetime | None
    words: tuple[str, ...]


@dataclass
class Notes:
    """Those of one Slurm job, by run and kind."""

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
def script(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def within(folder: str, commands: str) -> str:
    """A script that runs in the attempt's folder, with the functions of notes.sh."""
    return f"{script('notes.sh')}\ncd {shlex.quote(folder)} || exit\n{commands}"


async def read(shell: Shell, folder: str, first: str = "") -> Mapping[str, Notes]:
    """By Slurm job id, after running the commands `first`. Someone may have removed the folder."""
    present = f"[ -d {shlex.quote(folder)}/notes ] || exit 0\n"
    dump = "find notes -type f ! -name '.*' -exec cat {} +"
    found: dict[str, Notes] = {}
    for line in (await shell.output("reading the job's notes", present + within(folder, first + dump))).splitlines():
        match line.split():
            case [slurm_id, run, kind, at, *words] if run.isdecimal():
                found.setdefault(slurm_id, Notes()).entries[int(run), kind] = Note(moment(at), tuple(words))
    return found
