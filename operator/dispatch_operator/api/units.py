"""Go-style durations and Kubernetes-style quantities. Both stay text, as their author wrote them."""

import re
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_LONGEST = timedelta(hours=87600)

_MULTIPLES = (
    {"": Decimal(1), "m": Decimal("0.001")}
    | {unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)}
    | {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)}
)
# An exponent takes the place of a unit.
_QUANTITY = re.compile(rf"({_NUMBER}(?:[eE][-+]?[0-9]{{1,2}}\Z)?)({'|'.join(_MULTIPLES)})")
MEBIBYTE = 1024**2


@lru_cache(maxsize=1024)
def span(duration: str) -> timedelta:
    if duration != "0" and (not duration or _TERM.sub("", duration)):
        raise ValueError(f"{duration!r} is not a duration; use the units h, m and s, as in 90s, 1h30m or 48h")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(duration))
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"{duration} is longer than the limit of {duration_text(_LONGEST)}")
    return timedelta(seconds=seconds)


def duration_text(length: timedelta) -> str:
    minutes, seconds = divmod(round(length.total_seconds(), 3), 60)
    hours, minutes = divmod(minutes, 60)
    parts = zip((hours, minutes, seconds), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def amount(quantity: str) -> Decimal:
    if not (match := _QUANTITY.fullmatch(quantity)):
        raise ValueError(f"{quantity!r} is not a quantity; write cores as 2 or 500m, and memory as 512Mi or 4Gi")
    return Decimal(match[1]) * _MULTIPLES[match[2]]


def _as_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("must be a string or a number")
    if len(text := str(value)) > 32:
        raise ValueError("is longer than the limit of 32 characters")
    return text


def _duration(text: str) -> str:
    if text != "0" and re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit; write {text}s, {text}m or {text}h")
    span(text)
    return text


def _limit(text: str) -> str:
    if not span(text):
        raise ValueError("must be longer than zero; leave the field out to take its default")
    return text


def _limit_or_empty(text: str) -> str:
    return text and _limit(_duration(text))


def _cpu(text: str) -> str:
    if amount(text) < Decimal("0.001"):
        raise ValueError(f"{text} is less than a thousandth of a core; write 1m or more")
    if text[-1] in "ikMGTPE":
        raise ValueError(f"{text} has a unit of memory; write cores as 2, or thousandths of a core as 500m")
    return text


def _memory(text: str) -> str:
    size = amount(text)
    if text.endswith("m"):
        raise ValueError(f"{text} means thousandths of a byte; did you mean {text[:-1]}Mi?")
    if size < MEBIBYTE:
        raise ValueError(f"{text} is less than 1Mi, as a bare number counts bytes; write it like 512Mi or 4Gi")
    return text


# Kubernetes has no schema for "a string or any number", so the models check the type.
_STRING_OR_NUMBER = WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})
_STRING_OR_INTEGER = WithJsonSchema({"x-kubernetes-int-or-string": True})

Duration = Annotated[str, BeforeValidator(_as_text), AfterValidator(_duration), _STRING_OR_INTEGER]
Limit = Annotated[Duration, AfterValidator(_limit)]
LimitOrEmpty = Annotated[str, BeforeValidator(_as_text), AfterValidator(_limit_or_empty), _STRING_OR_INTEGER]
Cpu = Annotated[str, BeforeValidator(_as_text), AfterValidator(_cpu), _STRING_OR_NUMBER]
Memory = Annotated[str, BeforeValidator(_as_text), AfterValidator(_memory), _STRING_OR_NUMBER]
