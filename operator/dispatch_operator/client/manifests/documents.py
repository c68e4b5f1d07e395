"""Parses YAML or JSON into the values that kubectl would send, and writes YAML that kubectl reads back unchanged.

Values are built from the parser's events, since a loader would expand aliases and recurse before any limit applied.
"""

import base64
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from dispatch_operator.client.manifests import scalars

MAX_LEVELS = 100
MAX_ALIASED_MIB = 3
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_LEVELS} levels"
_TAG = "tag:yaml.org,2002:"
_PASTE_MISTAKES = {
    r"^ *\t": "is indented with a tab; use spaces",
    r"(^ *|[:-])\xa0": "has a no-break space; use a plain one",
    r"^```": "is a Markdown fence; remove it",
    r"^\s*//": "is a // comment, which neither JSON nor YAML allows; remove it",
}
# libyaml, where PyYAML has it, is faster and is what kubectl's parser was ported from.
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

Warn = Callable[[str], None]


def load(data: bytes, warn: Warn) -> list[Any]:
    """Every document, empty ones included. Raises ValueError, with the place where it is known."""
    try:
        text = Reader(data).prefix(len(data) + 1).strip("\ufeff\0")
        return _json_values(text) or list(_Builder(text, warn).documents())
    except ReaderError as error:
        raise ValueError(f"position {error.position}: {error.reason}; save the file as UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        # libyaml reads ahead, so it may meet its own, higher limit before we meet ours.
        problem = _TOO_DEEP if "nesting depth" in str(error.problem) else f"{error.problem} {error.context or ''}"
        raise ValueError(f"{line}{problem}".strip() + _likely_cause(text, error)) from None


def _likely_cause(text: str, error: yaml.MarkedYAMLError) -> str:
    """The parser may report a line or two after the mistake, and never says that it met a tab or a no-break space."""
    at = error.problem_mark.line if error.problem_mark else 0
    for number, line in reversed(list(enumerate(text.splitlines()[: at + 1], 1))[-3:]):
        for pattern, cause in _PASTE_MISTAKES.items():
            if re.search(pattern, line):
                return f"; line {number} {cause}"
    return ""


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)


def _json_values(text: str) -> list[Any]:
    """JSON is not quite YAML: it may hold surrogate pairs, and one value may follow another."""
    decoder = json.JSONDecoder(parse_float=scalars.number, parse_constant=scalars.number)
    values, rest = [], text.lstrip()
    while rest.startswith("{"):
        try:
            value, end = decoder.raw_decode(rest)
        except json.JSONDecodeError:
            return []
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None
        values.append(value)
        rest = rest[end:].lstrip()
    return [] if rest else values


@dataclass(frozen=True)
class _Anchored:
    value: Any
    size: int


class _Builder:
    def __init__(self, text: str, warn: Warn) -> None:
        self._events: Iterator[Any] = yaml.parse(text, _PARSER)
        self._warn = warn
        self._anchors: dict[str, _Anchored] = {}
        self._size = self._aliased = self._line = 0

    def documents(self) -> Iterator[Any]:
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    yield self._value(next(self._events), 0)
        except ValueError as error:
            raise ValueError(f"line {self._line}: {error}") from None

    def _value(self, event: Any, level: int) -> Any:
        self._line, before = event.start_mark.line + 1, self._size
        if level > MAX_LEVELS:
            raise ValueError(_TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor))
        # Roughly the number of bytes that this node takes as JSON.
        self._size += 4 + len(getattr(event, "value", ""))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, level + 1) for item in self._child_events()]
        else:
            value = self._mapping(level + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - before)
        return value

    def _child_events(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, name: str) -> Any:
        if (anchored := self._anchors.get(name)) is None:
            raise ValueError(f"*{name} names no anchor that ends before it; if it is text, put it in quotes")
        self._size += anchored.size
        self._aliased += anchored.size
        if self._aliased > MAX_ALIASED_MIB * 2**20:
            raise ValueError(f"its aliases expand past the limit of {MAX_ALIASED_MIB} MiB")
        return anchored.value

    def _mapping(self, level: int) -> dict[str, Any]:
        mapping, written = dict[str, Any](), set[str]()
        for event in self._child_events():
            key = self._key(event, level)
            if key in written:
                self._warn(f"line {self._line}: {key} is given twice, and kubectl keeps only the last")
            value = self._value(next(self._events), level)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                mapping |= _merged(value)
            else:
                mapping[key] = value
                written.add(key)
        return mapping

    def _key(self, event: Any, level: int) -> str:
        key = self._value(event, level)
        if key is None or isinstance(key, dict | list):
            raise ValueError("a key must be text; put it in quotes, or fill in the template first")
        text = key if isinstance(key, str) else json.dumps(key)
        if text != getattr(event, "value", text):
            self._warn(f"line {self._line}: kubectl reads the key {event.value} as {text}; put it in quotes")
        return text


def _scalar(event: yaml.ScalarEvent) -> scalars.Scalar:
    if event.tag == f"{_TAG}binary":
        return base64.b64decode(event.value).decode(errors="replace")
    typed = event.tag in (f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool", f"{_TAG}null")
    return scalars.resolve(event.value) if typed or not (event.tag or event.style) else str(event.value)


def _merged(value: Any) -> dict[str, Any]:
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        raise ValueError("<< takes a mapping or a list of mappings")
    return {key: item for source in reversed(sources) for key, item in source.items()}


class _Dumper(yaml.SafeDumper):
    def text(self, value: str) -> yaml.ScalarNode:
        style = "|" if "\n" in value else None if scalars.stays_text(value) else '"'
        return self.represent_scalar(f"{_TAG}str", value, style)


_Dumper.add_representer(str, _Dumper.text)
