"""What a job or a task wrote to DISPATCH_RESULT: its limits, and what can be wrong with it."""

import json
from typing import Any

from dispatch_operator.api.text import printable

MAX_BYTES = 2048
FILE_BYTES = MAX_BYTES + 5
"""With a byte order mark and a line ending, which do not count."""
TOO_LARGE = "its result is larger than the limit of 2 KiB"


class BadResultError(Exception):
    """Its message is a phrase about the job or the task, such as TOO_LARGE."""


def trimmed(text: str) -> str:
    return text.removeprefix("\ufeff").strip(" \t\r\n")


def is_valid(text: str) -> bool:
    try:
        parse(text)
    except BadResultError:
        return False
    return True


def parse(text: str) -> dict[str, Any]:
    """NaN and Infinity are taken, since Python writes them, and a diverged run is a result too."""
    if "\ufffd" in text:
        raise BadResultError("its result is not UTF-8 text, or has an unescaped U+FFFD")
    if len((text := trimmed(text)).encode()) > MAX_BYTES:
        raise BadResultError(TOO_LARGE)
    shown = printable(text, 60).replace("\n", " ")
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        where = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise BadResultError(f"its result is not JSON ({where}): {shown}") from None
    except RecursionError:
        raise BadResultError("its result is nested too deeply") from None
    if not isinstance(value, dict):
        raise BadResultError(f'its result is not a JSON object, such as {{"loss": 0.1}}: {shown}')
    return value
