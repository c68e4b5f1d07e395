"""Exit codes, and all printing. Control characters are removed, so no file or cluster can send them to a terminal."""

import json
import sys
from typing import TextIO

from dispatch_operator.api.text import printable
from dispatch_operator.client.errors import ClientError, InvalidArgumentError

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
_MAX_TEXT_BYTES = 8192


class CommandError(Exception):
    """Ends the command with its message and no traceback."""

    def __init__(self, message: str, code: int = EXIT_FAILED) -> None:
        super().__init__(message)
        self.code = code


def exit_code(error: CommandError | ClientError) -> int:
    if isinstance(error, CommandError):
        return error.code
    return EXIT_BAD_INPUT if isinstance(error, InvalidArgumentError) else EXIT_FAILED


def print_text(text: str, indent: int = 0) -> None:
    for line in printable(text, _MAX_TEXT_BYTES).splitlines() or [""]:
        _write(sys.stdout, f"{' ' * indent}{line}\n")


def print_json(value: object) -> None:
    _write(sys.stdout, f"{json.dumps(value)}\n")


def print_document(text: str) -> None:
    """Prints the text unchanged, so it must already be escaped, as YAML that we dumped is."""
    _write(sys.stdout, text)


def print_output(line: bytes) -> None:
    """A pipe gets a job's output byte for byte, and a terminal gets it without control characters."""
    if sys.stdout.isatty():
        # `printable` would strip the line's indentation, so a | goes in front and is cut off afterwards.
        line = (
            line
            and (printable(f"|{line.decode(errors='replace').expandtabs()}", len(line) * 8 + 8)[1:] + "\n").encode()
        )
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


def print_stderr(text: str) -> None:
    """For errors, warnings and notes, which must not end up in a pipe with the result."""
    _write(sys.stderr, f"{printable(text, _MAX_TEXT_BYTES)}\n")


def print_warning(text: str) -> None:
    print_stderr(f"warning: {text}")


def _write(stream: TextIO, text: str) -> None:
    # While a progress bar is shown, rich stands in for the stream with one that has no encoding.
    encoding = getattr(stream, "rich_proxied_file", stream).encoding
    stream.write(text.encode(encoding, "replace").decode(encoding))
    # If the pipe is closed, this raises while the command still runs, and typer then exits with no traceback.
    stream.flush()
