"""Strings with limits, and the one way in which outside text becomes fit for a status or a terminal."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = rf"{_LABEL}(?:\.{_LABEL})*"
# Linux takes no single argument or env entry past 128 KiB.
_LONGEST_ARGUMENT = 131_000

LONGEST_NAME = 253
NAME_RULE = (
    f"a Kubernetes name: at most {LONGEST_NAME} lower-case letters, digits, - and ., "
    "with a letter or digit at each end and beside each dot"
)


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


def is_object_name(text: str) -> bool:
    return len(text) <= LONGEST_NAME and re.fullmatch(_NAME, text) is not None


def _argument(text: str) -> str:
    if (size := len(text.encode())) > _LONGEST_ARGUMENT:
        raise ValueError(f"takes {size} bytes, past the limit of {_LONGEST_ARGUMENT}")
    if "\0" in text:
        raise ValueError("holds a NUL character, which no process can be given; remove it")
    return text


def _matching(pattern: str, shape: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:80]!r} must be {shape}")
        return text

    return AfterValidator(check)


Text = Annotated[str, Field(max_length=_LONGEST_ARGUMENT), AfterValidator(_argument)]
Word = Annotated[str, Field(max_length=512), _matching(r"[!-~]+", "one word of printable ASCII, with no space")]
Path = Annotated[str, Field(max_length=4096), _matching(r"/[^\0]*", "an absolute path, starting with /")]
WordOrEmpty = Annotated[str, Field(max_length=512), _matching(r"[!-~]*", "one word of printable ASCII, or empty")]
PathOrEmpty = Annotated[str, Field(max_length=4096), _matching(r"(/[^\0]*)?", "an absolute path, or empty")]
_KEY_PART = r"[A-Za-z0-9_][-A-Za-z0-9_.=+]*"
BucketUrl = Annotated[
    str,
    # S3's keys end at 1,024 bytes, and a checkpoint's own file names need room.
    Field(max_length=512),
    _matching(
        rf"(s3|gs|az)://[a-z0-9][-a-z0-9_.]*(/{_KEY_PART})*/?",
        "like s3://bucket/folder, or gs:// or az://, with only letters, digits and -_.=+ in each name; "
        "credentials and the endpoint go in variables",
    ),
]
EnvName = Annotated[
    str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "letters, digits and underscores, not starting with a digit")
]
ObjectName = Annotated[str, Field(max_length=LONGEST_NAME), _matching(_NAME, NAME_RULE)]
RuleName = Annotated[
    str,
    Field(max_length=63),
    _matching(r"[A-Za-z][-A-Za-z0-9_.]*", "a letter, and then letters, digits, -, _ and ."),
]
FallbackName = Annotated[
    str, Field(max_length=63), _matching(r"[A-Za-z0-9][-A-Za-z0-9_.]*", "letters, digits, -, _ and .")
]
Reason = Annotated[
    str,
    Field(max_length=63),
    _matching(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", "lower-case words joined by -, such as gpu-fault"),
]
Uid = Annotated[
    str,
    Field(max_length=36),
    _matching(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "a job's metadata.uid, not its name"),
]
