"""`kubectl_complete-dispatch`, which kubectl's own shell completion calls with the words typed so far."""

import sys
from collections.abc import Sequence
from typing import Any, Literal, cast, get_args, get_origin, get_type_hints

import typer

from dispatch_operator.cli.main import app
from dispatch_operator.cli.terminal import print_text

# The last line tells the shell whether to offer files.
_FILES, _NO_FILES = ":0", ":4"


def completions(words: Sequence[str]) -> list[str]:
    *earlier, typed = words or [""]
    commands = cast(Any, typer.main.get_command(app)).commands
    command = next((commands[word] for word in earlier if word in commands), None)
    if command is None:
        return [*(name for name in commands if name.startswith(typed)), _NO_FILES]
    flags = {flag: option for option in command.params for flag in option.opts if flag.startswith("-")}
    if typed.startswith("-"):
        return [*(flag for flag in flags if flag.startswith(typed)), _NO_FILES]
    option = flags.get(earlier[-1])
    if option and option.metavar in ("FILE", "DIR"):
        return [_FILES]
    hint = get_type_hints(command.callback).get(option.name if option else "")
    choices = get_args(hint) if get_origin(hint) is Literal else ()
    return [*(choice for choice in choices if choice.startswith(typed)), _NO_FILES]


def main() -> None:
    print_text("\n".join(completions(sys.argv[1:])))
