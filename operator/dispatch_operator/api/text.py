"""Strings with limits, and the one way in which outside text becomes fit for a status or a terminal."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def printable(text: str, limit: int, *, keep_end: bool = False) -> str:
    """At most `limit` bytes, with no control character but newline."""
    lines = _TERMINAL_ESCAPE.sub("", text).replace("\t", " ").splitlines()
    clean = "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines).strip()
    encoded = clean.encode()
    if len(encoded) <= limit:
        return clean
    if keep_end:
        return "..." + encoded[3 - limit :].decode(errors="ignore")
    return encoded[: limit - 3].decode(errors="ignore") + "..."


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no process can be given; remove it")
    return text


def _matching(pattern: str, shape: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} must be {shape}")
        return text

    return AfterValidator(check)


# Linux takes no single argument or env entry past 128 KiB.
Text = Annotated[str, Field(max_length=131_000), AfterValidator(_without_nul)]
Word = Annotated[str, Field(max_length=512), _matching(r"[!-~]+", "one word of printable ASCII, with no space")]
Path = Annotated[str, Field(max_length=4096), _matching(r"/[^\0]*", "an absolute path, starting with /")]
EnvName = Annotated[
    str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "letters, digits and underscores, not starting with a digit")
]
ObjectName = Annotated[
    str,
    Field(max_length=253),
    _matching(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", "a Kubernetes name: lower-case letters, digits, - and ."),
]
RuleName = Annotated[
    str,
    Field(max_length=63),
    _matching(r"[A-Za-z][-\w.]*", "a letter, and then letters, digits, -, _ and ."),
]
Uid = Annotated[
    str,
    Field(max_length=36),
    _matching(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "a job's metadata.uid, not its name"),
]
