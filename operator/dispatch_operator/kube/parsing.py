"""Parses the API server's JSON so that no one object, however large or deep, keeps the others from being read."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, cast

from dispatch_operator.kube.resources import Document

KEPT_LEVELS = 100
"""More than a spec may have, so a job that was cut down to this is still refused for its depth."""

# A lone quote starts a string whose end has not arrived.
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|["\[\]{}]')
_ITEMS = re.compile(r'"items"\s*:\s*\[')
_NEXT_ITEM = re.compile(r"[\s,]*")


class _AnyDepthDecoder(json.JSONDecoder):
    """The API server stores 10,000 levels, which is more than Python parses. Such a value is cut to `KEPT_LEVELS`."""

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            return super().raw_decode(s, idx)
        except RecursionError:
            text, end = _upper_levels(s, idx)
            return super().raw_decode(text)[0], end


_DECODER = _AnyDepthDecoder()


def parse(data: bytes) -> Document:
    """Raises ValueError if it is not JSON."""
    return cast(Document, _DECODER.decode(data.decode(errors="replace")))


class ListParser:
    """Takes a list's bytes as they arrive, and gives its items one by one. Raises ValueError if it is not JSON."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._before_items: str | None = None
        self._unparsed = ""
        self._needed = 0

    def feed(self, chunk: bytes) -> Iterator[Document]:
        """An empty chunk marks the end."""
        text = self._unparsed = self._unparsed + self._utf8.decode(chunk)
        if chunk and len(text) < self._needed:
            return
        position = 0
        if self._before_items is None:
            if (found := _ITEMS.search(text)) is None:
                return
            self._before_items, position = text[: found.end()], found.end()
        while text.startswith("{", position := _after_separators(text, position)):
            try:
                item, position = _DECODER.raw_decode(text, position)
            except ValueError:
                break
            yield item
        self._unparsed = text[position:]
        # An incomplete item is tried again only once twice as much has come, which keeps the work linear.
        self._needed = 2 * len(self._unparsed)

    def metadata(self) -> Document:
        """The list's own, once all of it has been fed."""
        return cast(Document, _DECODER.decode((self._before_items or "") + self._unparsed)["metadata"])


def _after_separators(text: str, position: int) -> int:
    found = _NEXT_ITEM.match(text, position)
    return found.end() if found else position


def _upper_levels(text: str, start: int) -> tuple[str, int]:
    """The value that begins at `start`, with whatever lies too deep made empty, and where the value ends."""
    kept, level, keep_from = [], 0, start
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] == '"':
            break
        if token[0] in ("[", "{"):
            level += 1
            if level == KEPT_LEVELS:
                kept.append(text[keep_from : token.end()])
        elif token[0] in ("]", "}"):
            if level == KEPT_LEVELS:
                keep_from = token.start()
            level -= 1
            if level == 0:
                return "".join([*kept, text[keep_from : token.end()]]), token.end()
    raise ValueError("the value is incomplete")
