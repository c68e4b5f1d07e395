"""Sets of task indexes, written as ranges: `3,7-9`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Ranges:
    spans: tuple[tuple[int, int], ...] = ()
    """First and last of each run, in order."""

    @classmethod
    def parse(cls, text: str) -> Self:
        spans = []
        for part in text.split(","):
            match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
            if not match or int(match[1]) > int(match[2] or match[1]):
                raise ValueError(f'{part.strip()!r} is not an index or a rising range; write it like "3,7-9"')
            spans.append((int(match[1]), int(match[2] or match[1])))
        return cls.joining(spans)

    @classmethod
    def of(cls, indexes: Iterable[int]) -> Self:
        return cls.joining((index, index) for index in indexes)

    @classmethod
    def joining(cls, spans: Iterable[tuple[int, int]]) -> Self:
        joined: list[tuple[int, int]] = []
        for first, last in sorted(spans):
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = joined[-1][0], max(joined[-1][1], last)
            else:
                joined.append((first, last))
        return cls(tuple(joined))

    def adding(self, indexes: Iterable[int]) -> Self:
        return self.joining([*self.spans, *((index, index) for index in indexes)])

    def without(self, indexes: Iterable[int]) -> Self:
        spans = list(self.spans)
        for index in (index for index in set(indexes) if index in self):
            position = bisect_right(spans, index, key=lambda span: span[0]) - 1
            first, last = spans[position]
            spans[position : position + 1] = [(a, b) for a, b in ((first, index - 1), (index + 1, last)) if a <= b]
        return type(self)(tuple(spans))

    def __contains__(self, index: int) -> bool:
        position = bisect_right(self.spans, index, key=lambda span: span[0])
        return position > 0 and index <= self.spans[position - 1][1]

    def __iter__(self) -> Iterator[int]:
        return (index for first, last in self.spans for index in range(first, last + 1))

    def __len__(self) -> int:
        return sum(last - first + 1 for first, last in self.spans)

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in self.spans)
