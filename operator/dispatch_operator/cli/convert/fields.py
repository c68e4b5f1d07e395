"""The input as a tree that remembers what was read, so that whatever no converter knows is still reported."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Fate = Literal["no equivalent", "dropped", "changed", "refused"]

_SHAPES: dict[type, str] = {
    dict: "a mapping, such as {key: value}",
    list: "a list, such as [a, b]",
    str: "a string; put it in quotes",
    int: "a whole number from 0 up, without quotes",
    bool: "true or false, without quotes",
}


class MisshapenError(ValueError):
    """The input is not valid in its own system."""


@dataclass(frozen=True)
class Note:
    fate: Fate
    path: str
    why: str

    def __str__(self) -> str:
        return f"{self.fate}: {self.path}: {self.why}"


class Field:
    """Stepping into a field does not use it up. Taking its value, or saying what became of it, does."""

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
        """Also for a field that is absent, where its default means something."""
        self.notes.append(Note("changed", self.path, how))

    def block(self, why: str) -> None:
        """Without this the job would do something else, so no manifest is printed."""
        self._note("no equivalent", why)

    def fault(self, why: str) -> MisshapenError:
        return MisshapenError(f"{self.path}: {why}")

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

    def _note(self, fate: Fate, why: str) -> None:
        self.notes.append(Note(fate, self.path, why))
        self.take()

    def _child(self, key: str | int, value: Any, path: str) -> "Field":
        if key not in self._children:
            self._children[key] = Field(value, path, self.notes)
        return self._children[key]

    def _as(self, shape: type[T]) -> T | None:
        if self.value is None:
            return None
        if type(self.value) is not shape or (isinstance(self.value, int) and self.value < 0):
            raise self.fault(f"must be {_SHAPES[shape]}")
        if not self.value:
            self.used = self.used or shape in (dict, list)
        return self.value

    def _taken_as(self, shape: type[T], default: T) -> T:
        value = self._as(shape)
        self.take()
        return default if value is None else value


def summary(notes: list[Note]) -> list[Note]:
    """The gravest first. What is said of many items of a list is said once."""
    alike: dict[Note, list[Note]] = {}
    for note in dict.fromkeys(notes):
        alike.setdefault(Note(note.fate, re.sub(r"\[[0-9]+\]", "[*]", note.path), note.why), []).append(note)
    merged = [note for general, group in alike.items() for note in ([general] if len(group) > 3 else group)]
    return sorted(merged, key=lambda note: ("refused", "no equivalent", "dropped", "changed").index(note.fate))
