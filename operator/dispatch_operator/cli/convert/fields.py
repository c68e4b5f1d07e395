"""The source as a tree that tracks which fields a converter has used, so that every other field gets a note."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")
NoteKind = Literal["no equivalent", "dropped", "changed", "refused"]

_TYPE_NAMES: dict[type, str] = {
    dict: "a mapping, such as {key: value}",
    list: "a list, such as [a, b]",
    str: "a string; put it in quotes",
    int: "a whole number from 0 up, without quotes",
    bool: "true or false, without quotes",
}


class InvalidSourceError(ValueError):
    """The input is not valid in its own system."""


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    path: str
    why: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.path}: {self.why}"


class Field:
    """A field counts as used once its value is taken, or it is dropped or blocked. Indexing into it does not count."""

    def __init__(self, value: Any, path: str = "", notes: list[Note] | None = None) -> None:
        self.value, self.path = value, path
        self.notes = [] if notes is None else notes
        self._children: dict[str | int, Field] = {}
        self.used = False

    def __bool__(self) -> bool:
        return self.value not in (None, "", [], {})

    def __getitem__(self, key: str) -> "Field":
        return self._child(key, (self._as(dict) or {}).get(key), f"{self.path}.{key}" if self.path else key)

    def at(self, path: str) -> "Field":
        first, _, rest = path.partition(".")
        return self[first].at(rest) if rest else self[first]

    def entries(self) -> dict[str, "Field"]:
        return {key: self[key] for key, value in (self._as(dict) or {}).items() if value is not None}

    def items(self) -> list["Field"]:
        return [self._child(index, item, f"{self.path}[{index}]") for index, item in enumerate(self._as(list) or ())]

    def take(self) -> Any:
        self.used = True
        return self.value

    def text(self, default: str = "") -> str:
        return self._taken_as(str, default)

    def word(self, default: str = "") -> str:
        """For a field that is a number or a string."""
        return str(self.count()) if type(self.value) is int else self.text(default)

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def count(self, default: int = 0) -> int:
        return self._taken_as(int, default)

    def flag(self) -> bool:
        return self._taken_as(bool, False)

    def rest(self) -> dict[str, Any]:
        """Takes the entries that nothing has looked at."""
        return {key: self[key].take() for key in self._as(dict) or () if key not in self._children}

    def drop(self, why: str) -> None:
        if self:
            self._note("dropped", why)
        self.take()

    def change(self, how: str) -> None:
        """Notes a change of behaviour. It does so for an absent field too, since its default may behave differently."""
        self.notes.append(Note("changed", self.path, how))

    def block(self, why: str) -> None:
        """Notes that the field has no equivalent and the job depends on it, so that no manifest is printed."""
        self._note("no equivalent", why)

    def error(self, why: str) -> InvalidSourceError:
        return InvalidSourceError(f"{self.path}: {why}")

    def missing(self) -> InvalidSourceError:
        return self.error("is required; add it")

    def drop_unread(self) -> None:
        for leaf in list(self.unread()):
            leaf._note("dropped", "has no equivalent")

    def unread(self) -> Iterator["Field"]:
        if self.used or self.value is None:
            return
        if not isinstance(self.value, dict | list):
            yield self
            return
        for child in self.items() if isinstance(self.value, list) else self.entries().values():
            # An empty mapping can be a switch, as in `torch: {}`.
            yield from [child] if child.value == {} and not child.used and not child._children else child.unread()

    def _note(self, kind: NoteKind, why: str) -> None:
        self.notes.append(Note(kind, self.path, why))
        self.take()

    def _child(self, key: str | int, value: Any, path: str) -> "Field":
        if key not in self._children:
            self._children[key] = Field(value, path, self.notes)
        return self._children[key]

    def _as(self, expected: type[T]) -> T | None:
        if self.value is None:
            return None
        if type(self.value) is not expected or (isinstance(self.value, int) and self.value < 0):
            raise self.error(f"must be {_TYPE_NAMES[expected]}")
        if not self.value:
            self.used = self.used or expected in (dict, list)
        return self.value

    def _taken_as(self, expected: type[T], default: T) -> T:
        value = self._as(expected)
        self.take()
        return default if value is None else value


def summary(notes: list[Note]) -> list[Note]:
    """Sorts the most serious notes first. The same note on more than three items of a list becomes one note."""
    alike: dict[Note, list[Note]] = {}
    for note in dict.fromkeys(notes):
        alike.setdefault(Note(note.kind, re.sub(r"\[[0-9]+\]", "[*]", note.path), note.why), []).append(note)
    merged = [note for general, group in alike.items() for note in ([general] if len(group) > 3 else group)]
    return sorted(merged, key=lambda note: ("refused", "no equivalent", "dropped", "changed").index(note.kind))
