"""The rules of .gitignore files, applied as git applies them. It needs neither git nor a repository."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

# pathspec lets a pattern match all that is below a folder too, so that `!src/` would bring back what git leaves out of
# src. With this at the end of both, a pattern matches only the path itself. No file has such a name.
_END = "/\0"
_TRAILING_SPACES = re.compile(r"((?:\\.|[^\\])*?) *")
# pathspec does not know these names.
_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "A-Za-z", "alnum": "0-9A-Za-z", "space": " \t"}


@dataclass(frozen=True)
class _Rule:
    base: str
    """The folder that the pattern starts from."""
    pattern: re.Pattern[str]
    folders_only: bool
    negated: bool


@dataclass(frozen=True)
class Ignores:
    rules: tuple[_Rule, ...] = ()
    """The last that matches decides."""

    @classmethod
    def above(cls, folder: Path) -> Self:
        """The rules of the repository that the folder is in. They are dropped if they ignore the folder as a whole."""
        line = [folder, *folder.parents]
        top = next((depth for depth, one in enumerate(line) if (one / ".git").exists()), None)
        if top is None:
            return cls()
        ignores = cls(tuple(_read(line[top] / ".git/info/exclude", line[top])))
        for one in reversed(line[:top]):
            ignores = ignores.entering(one.parent)
            if ignores.match(one, is_folder=True):
                return cls()
        return ignores

    def entering(self, folder: Path) -> Self:
        return type(self)((*self.rules, *_read(folder / ".gitignore", folder)))

    def match(self, path: Path, *, is_folder: bool) -> bool:
        text = _as_bytes(path) + _END
        for rule in reversed(self.rules):
            if (is_folder or not rule.folders_only) and rule.pattern.match(text[len(rule.base) + 1 :]):
                return not rule.negated
        return False


def _read(file: Path, base: Path) -> Iterator[_Rule]:
    if not file.is_file():
        return
    content = file.read_bytes()
    # PowerShell's `>` writes UTF-16.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    for line in content.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n"):
        trimmed = _TRAILING_SPACES.fullmatch(line.removesuffix("\r"))
        if not trimmed or line.startswith("#"):
            continue
        negated, glob = line.startswith("!"), trimmed[1].removeprefix("!")
        if pattern := _compile(glob.removesuffix("/")):
            yield _Rule(_as_bytes(base).rstrip("/"), pattern, glob.endswith("/"), negated)


def _compile(glob: str) -> re.Pattern[str] | None:
    """None for a pattern that is malformed, which git passes over too."""
    if not glob:
        return None
    glob = f"/{glob.removeprefix('/')}" if "/" in glob else f"**/{glob}"
    glob = re.sub(r"\[:([a-z]+):\]", lambda named: _CLASSES.get(named[1], named[0]), glob)
    try:
        regex, _ = GitIgnoreSpecPattern.pattern_to_regex(glob + ("/*" if glob.endswith("/**") else "") + _END)
        return re.compile(regex, re.DOTALL) if regex else None
    except (ValueError, re.error):
        return None


def _as_bytes(path: Path) -> str:
    """A character for each byte, since git compares bytes."""
    return os.fsencode(path.as_posix()).decode("latin-1")
