"""Rows of results as columns: their names, their order, and their text in a table, in CSV and in JSON."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dispatch_operator.api.text import printable
from dispatch_operator.cli.cells import NUMBER, aligned, inert, quoted
from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, CommandError, print_stderr
from dispatch_operator.client.results import Row

MAX_RESULT_COLUMNS = 500
_MAX_KEY_DEPTH = 8
_MAX_KEYS_NAMED = 50
_CELL_BYTES, _REASON_BYTES = 80, 200
_STRING_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')

Column = tuple[str, ...]
"""The path to a value in a row's JSON, such as `("result", "val", "loss")`."""
_INDEX, _STATE, _SECONDS, _REASON, _RESULT = ("index",), ("state",), ("seconds",), ("reason",), ("result",)


class ResultTable:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = [(row, _cells(row)) for row in rows]
        found = dict.fromkeys(column for _, cells in self._rows for column in cells if len(column) > 1)
        self._params = [column for column in found if column[0] == "params"]
        self._results = [column for column in found if column[0] == "result"]
        self._names = _names([_INDEX, _STATE, _SECONDS, _REASON, *self._params, *self._results])

    def sort(self, key: str) -> None:
        """Numbers come before text, and rows with no value last, in either direction. Ties keep their order."""
        descending = key.startswith("-") and not self._named(key)
        if (column := self._sort_column(key[descending:])) is None:
            return
        ranked = [(_rank(cells.get(column), is_param=column[0] == "params"), row, cells) for row, cells in self._rows]
        ranked.sort(key=lambda entry: entry[0], reverse=descending)
        ranked.sort(key=lambda entry: entry[0][0])
        self._rows = [(row, cells) for _, row, cells in ranked]

    def json_lines(self) -> Iterator[str]:
        for row, _ in self._rows:
            keys = ("index", "params", "state", "reason", "seconds", "result")
            yield _strict_json({key: getattr(row, key) for key in keys})

    def csv_lines(self) -> Iterator[str]:
        columns = [_INDEX, *self._params, _STATE, _REASON, _SECONDS, *self._result_columns()]
        yield ",".join(map(quoted, _distinct(inert(self._header(column)) for column in columns)))
        for _, cells in self._rows:
            yield ",".join(quoted(inert(_text(cells[column]))) if column in cells else "" for column in columns)

    def text_lines(self) -> Iterator[str]:
        """The reason is last, since it is the longest."""
        columns = [_INDEX, *self._params, _STATE, _SECONDS, *self._result_columns(), _REASON]
        lines = [_distinct(_short(self._header(column), _CELL_BYTES) for column in columns)]
        for _, cells in self._rows:
            lines.append([_shown(column, cells[column]) if column in cells else "-" for column in columns])
        return aligned(lines)

    def _header(self, column: Column) -> str:
        return self._names.get(column, column[0])

    def _result_columns(self) -> list[Column]:
        if len(self._results) <= MAX_RESULT_COLUMNS:
            return self._results
        print_stderr(f"note: the results have more than {MAX_RESULT_COLUMNS} different keys, so they share one column")
        return [_RESULT]

    def _named(self, key: str) -> list[Column]:
        """The columns that the key may mean, the likeliest first."""
        exact = [column for column, name in self._names.items() if key in (name, ".".join(column))]
        bare = [column for column in (*self._results, *self._params) if key == ".".join(column[1:])]
        return list(dict.fromkeys([*exact, *bare]))

    def _sort_column(self, key: str) -> Column | None:
        if named := self._named(key):
            if len(named) > 1:
                first, other = (self._names[column] for column in named[:2])
                print_stderr(f"note: sorted by the column {first}; for the other of that name, write --sort {other}")
            return named[0]
        if all(row.result is None for row, _ in self._rows):
            print_stderr(f"note: not sorted by {key}, since no task has a result yet")
            return None
        names = [_short(name, _CELL_BYTES) for name in self._names.values()]
        known = ", ".join(names[:_MAX_KEYS_NAMED]) + (", ..." if len(names) > _MAX_KEYS_NAMED else "")
        raise CommandError(f"--sort: no task has {key[:_CELL_BYTES]!r}; the keys are {known}", EXIT_BAD_INPUT)


def _cells(row: Row) -> dict[Column, Any]:
    own = {_INDEX: row.index, _STATE: row.state, _SECONDS: row.seconds, _REASON: row.reason, _RESULT: row.result}
    cells: dict[Column, Any] = {column: value for column, value in own.items() if value is not None}
    cells |= {("params", name): value for name, value in row.params.items()}
    return cells | dict(_leaves(_RESULT, row.result or {}))


def _leaves(path: Column, values: dict[str, Any]) -> Iterator[tuple[Column, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value and len(path) < _MAX_KEY_DEPTH:
            yield from _leaves((*path, key), value)
        else:
            yield (*path, key), value


def _names(columns: Sequence[Column]) -> dict[Column, str]:
    """A param or a result's key goes by its own name, unless that could also mean another column."""
    bare = {column: ".".join(column[1:] or column) for column in columns}
    uses = Counter(bare.values())
    names = (
        name if name and uses[name] == 1 and not name.startswith(("params.", "result.")) else ".".join(column)
        for column, name in bare.items()
    )
    return dict(zip(columns, _distinct(names), strict=True))


def _distinct(names: Iterable[str]) -> list[str]:
    taken, uses = dict[str, None](), Counter[str]()
    for name in names:
        free = name
        while free in taken:
            uses[name] += 1
            free = f"{name}#{uses[name] + 1}"
        taken[free] = None
    return list(taken)


def _rank(value: Any, *, is_param: bool) -> tuple[int, Any]:
    if is_param and value and NUMBER.fullmatch(value):
        # A float would round a long seed.
        value = int(value) if re.fullmatch(r"-?[0-9]{1,100}", value) else float(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return 2, 0
    return (0, value) if isinstance(value, int | float) else (1, _text(value))


def _strict_json(value: Any) -> str:
    """JSON has no NaN and no Infinity, so they become strings."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or f'"{found[0]}"', json.dumps(value))


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        return _strict_json(value)
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _shown(column: Column, value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.1f}".removesuffix(".0") if column == _SECONDS else f"{value:.6g}"
    return _short(_text(value), _REASON_BYTES if column == _REASON else _CELL_BYTES)


def _short(text: str, limit: int) -> str:
    if len(text) > limit or not text.isprintable():
        text = printable(text, limit).replace("\n", " ")
    return text or "-"
