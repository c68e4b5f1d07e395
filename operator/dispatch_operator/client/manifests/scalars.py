"""What an unquoted YAML value means to kubectl. PyYAML differs on dates, `1:30`, `y`, `1e3`, `0o17` and `=`."""

import math
import re

Scalar = str | int | float | bool | None

_MEANINGS: dict[str, Scalar] = {
    "": None,
    "~": None,
    "null": None,
    **dict.fromkeys(("y", "yes", "true", "on"), True),
    **dict.fromkeys(("n", "no", "false", "off"), False),
}
_WORDS = {form: value for word, value in _MEANINGS.items() for form in (word, word.title(), word.upper())}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_NUMERIC = re.compile(r"[-+0-9]|\.[0-9]")
_INTEGERS = {8: r"0o?[0-7]+", 16: r"0x[0-9a-f]+", 2: r"0b[01]+", 10: r"0|[1-9][0-9]{0,19}"}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)(e[-+]?[0-9]+)?")
_INT64 = range(-(2**63), 2**63)


def resolve(text: str) -> Scalar:
    """Raises ValueError for a number that JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes can store; put it in quotes")
    if not _NUMERIC.match(text):
        return text
    digits = text.replace("_", "").lower()
    for base, pattern in _INTEGERS.items():
        if re.fullmatch(f"[-+]?({pattern})", digits) and int(digits, base) in _INT64:
            return int(digits, base)
    return number(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def number(text: str) -> int | float:
    """kubectl sends 2.0 as 2, so it counts as a whole number."""
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"{text[:40]} is not a number that Kubernetes can store; put it in quotes")
    return int(value) if value.is_integer() and int(value) in _INT64 else value


def stays_text(text: str) -> bool:
    """Whether kubectl would read it unchanged without quotes."""
    return not _NOT_FINITE.fullmatch(text) and resolve(text) == text
