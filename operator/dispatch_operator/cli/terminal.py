"""The only way out to the terminal, so that no text from a file or a cluster can drive it."""

import json
import sys
from typing import TextIO

from dispatch_operator.api.text import printable

FAILED = 1
UNREADABLE = 2
_LONGEST_LINE = 8192


class CommandError(Exception):
    """Ends the command with its message and no traceback."""

    def __init__(self, message: str, code: int = FAILED) -> None:
        super().__init__(message)
        self.code = code


def say(text: str, indent: int = 0) -> None:
    for line in printable(text, _LONGEST_LINE).splitlines() or [""]:
        _write(sys.stdout, f"{' ' * indent}{line}\n")


def say_json(value: object) -> None:
    _write(sys.stdout, f"{json.dumps(value)}\n")


def say_document(text: str) -> None:
    """For text whose format has already escaped everything but printable ASCII."""
    _write(sys.stdout, text)


def say_output(line: bytes) -> None:
    """A pipe gets a job's output byte for byte, and a terminal only its text."""
    if sys.stdout.isatty():
        # The mark keeps the line's indentation from being trimmed.
        line = (
            line
            and (printable(f"|{line.decode(errors='replace').expandtabs()}", len(line) * 8 + 8)[1:] + "\n").encode()
        )
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


def remark(text: str) -> None:
    """Goes to standard error, so that standard output can be piped."""
    _write(sys.stderr, f"{printable(text, _LONGEST_LINE)}\n")


def _write(stream: TextIO, text: str) -> None:
    stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
    # A closed pipe then shows inside the command, where typer ends it quietly.
    stream.flush()
