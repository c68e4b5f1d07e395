"""Values as text: rounded for people, aligned in a table, and made safe for a spreadsheet."""

import re
from collections.abc import Iterator, Sequence

from dispatch_operator.core.plan.site import DEFAULT_GPU_RESOURCE

NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# Some spreadsheets skip leading spaces, and take the full-width signs for the plain ones.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def rough_duration(seconds: float) -> str:
    """The two largest units, as in 3d4h or 5m10s."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    first = next((index for index, (amount, _) in enumerate(parts) if amount), 0)
    return "".join(f"{amount:,}{unit}" for amount, unit in parts[first : first + 2] if amount) or "0s"


def percent(share: float) -> str:
    """Only all is 100%, and only nothing is 0%."""
    if share <= 0 or share >= 1:
        return "0%" if share <= 0 else "100%"
    return "<0.1%" if share < 0.001 else f"{min(share, 0.999):.1%}"


def hours(amount: float) -> str:
    if amount < 0.01:
        return "<0.01" if amount > 0 else "0"
    return f"{amount:,.{2 if amount < 1 else 1}f}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def gpus_text(count: int | None, resource: str | None) -> str | None:
    return (str(count) if resource == DEFAULT_GPU_RESOURCE else f"{count} {resource}") if count else None


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, texts)) for texts in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def inert(text: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text."""
    text = _CONTROL.sub("?", text)
    return f"'{text}" if _FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def quoted(text: str) -> str:
    """The csv module would leave a CR unquoted where lines end with LF. Some locales split at semicolons."""
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;\t\r\n]', text) else text
