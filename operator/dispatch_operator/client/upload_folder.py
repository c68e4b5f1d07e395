"""Which files of a folder are uploaded. It reads no file but those with ignore rules, so it is quick to refuse."""

import os
import stat
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dispatch_operator.api.text import printable
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.upload_ignores import Ignores

MAX_ENTRIES = 50_000
MAX_BYTES = 512 * MEBIBYTE
_NEVER = (".git", ".env")
_MAX_NAMED = 5
_MAX_SHOWN = 200


@dataclass(frozen=True)
class Entry:
    name: str
    """Its path within the folder."""
    kind: Literal["file", "folder", "link"]
    size: int = 0
    runs: bool = True
    target: str = ""


@dataclass
class Listing:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> tuple[str, ...]:
        more = len(self.left_out) - _MAX_NAMED
        lines = [*self.left_out[:_MAX_NAMED], *([f"{more:,} more links or special files"] if more > 0 else [])]
        return tuple(f"The upload leaves out {line}." for line in lines)

    def refusal(self, problem: str, other_fix: str = "") -> InvalidArgumentError:
        """Names the largest files, and the largest folders too, since the bulk may be in many small files."""
        files = Counter({entry.name: entry.size for entry in self.entries if entry.kind == "file"})
        folders: Counter[str] = Counter()
        for name, size in files.items():
            if "/" in name:
                folders[f"{name.partition('/')[0]}/"] += size
        largest = [
            f"The largest {what} are {', '.join(f'{_shown(name)} ({size_text(size)})' for name, size in top)}. "
            for what, sizes in (("files", files), ("folders", folders))
            if (top := sizes.most_common(_MAX_NAMED))
        ]
        fix = f"List what the job does not need in .gitignore{other_fix}"
        return InvalidArgumentError(f"the upload {_shown(self.root)} {problem}. {''.join(largest)}{fix}")

    def unreadable(self, name: str, error: OSError) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"cannot upload {_shown(self.root / name)}: {error.strerror or 'it shrank while it was read'}; "
            "make it readable, or list it in .gitignore"
        )


def list_folder(folder: Path) -> Listing:
    """Each folder comes before what is in it, and the order depends on the names alone."""
    listing = Listing(Path(os.path.realpath(os.path.expanduser(folder))))  # noqa: PTH111 - that one raises
    if not os.path.isdir(listing.root):  # noqa: PTH112 - that one raises
        raise InvalidArgumentError(f"the upload {_shown(folder)} is not a folder; name the folder that holds the code")
    name = ""
    try:
        waiting = [("", Ignores.above(listing.root))]
        while waiting:
            name, outer = waiting.pop()
            ignores = outer.entering(listing.root / name)
            for path in sorted((listing.root / name).iterdir()):
                if (entry := _entry(listing, path, ignores)) is None:
                    continue
                listing.entries.append(entry)
                if entry.kind == "folder":
                    waiting.append((entry.name, ignores))
                if len(listing.entries) > MAX_ENTRIES:
                    raise listing.refusal(f"has over {MAX_ENTRIES:,} files and folders")
    except OSError as error:
        raise listing.unreadable(error.filename or name, error) from None
    if (total := sum(entry.size for entry in listing.entries)) > MAX_BYTES:
        limit = f"holds {size_text(total)}, past the limit of {size_text(MAX_BYTES)} even with a bucket"
        raise listing.refusal(limit, ", and keep data on a volume")
    if all(entry.kind == "folder" for entry in listing.entries):
        raise InvalidArgumentError(
            f"the upload {_shown(listing.root)} has no file, or only ignored ones; name the folder that holds the code"
        )
    return listing


def size_text(size: int) -> str:
    for unit, name in ((1024 * MEBIBYTE, "GiB"), (MEBIBYTE, "MiB"), (1024, "KiB")):
        if size >= unit:
            return f"{f'{size / unit:.1f}'.removesuffix('.0')} {name}"
    return f"{size} B"


def _entry(listing: Listing, path: Path, ignores: Ignores) -> Entry | None:
    if path.name in _NEVER:
        return None
    facts, name = path.lstat(), path.relative_to(listing.root).as_posix()
    if ignores.match(path, is_folder=stat.S_ISDIR(facts.st_mode)):
        return None
    if stat.S_ISDIR(facts.st_mode):
        return Entry(name, "folder")
    if stat.S_ISREG(facts.st_mode):
        return Entry(name, "file", facts.st_size, runs=bool(facts.st_mode & stat.S_IXUSR))
    if not stat.S_ISLNK(facts.st_mode):
        listing.left_out.append(f"{_shown(name)}, which is a socket, a pipe or a device")
    elif (target := Path(os.path.realpath(path))).is_relative_to(listing.root):
        # The folder has another path in the job, so the link may not lead through its parents.
        return Entry(name, "link", target=os.path.relpath(target, path.parent))
    else:
        listing.left_out.append(f"{_shown(name)}, which links to {_shown(target)}, outside the folder")
    return None


def _shown(name: str | Path) -> str:
    return printable(str(name).replace("\n", "?"), _MAX_SHOWN, keep_end=True)
