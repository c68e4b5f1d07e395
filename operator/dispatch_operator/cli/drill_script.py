"""The words that `drill` takes: how an execution ends, or what a person does."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, get_args

from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.cli.terminal import UNREADABLE, CommandError

Response = Literal["release", "give-up", "overdue", "cancelled"]
"""What a person does. With `overdue` that is nothing, until the hold is past its deadline."""

_RESPONSES: tuple[Response, ...] = get_args(Response)
_CAUSES: tuple[Cause, ...] = tuple(cause for cause in get_args(Cause) if cause not in _RESPONSES)


@dataclass(frozen=True)
class Ending:
    cause: Cause
    exit_code: int | None = None

    def __str__(self) -> str:
        return f"{self.cause}:{self.exit_code}" if self.exit_code else self.cause


Cue = Ending | Response


def read_cue(word: str) -> Cue:
    name, colon, code = word.partition(":")
    if name == "non-zero-exit":
        if colon and not (re.fullmatch("[0-9]{1,3}", code) and 1 <= int(code) <= 255):
            raise _wrong(word, "needs an exit code from 1 to 255, as in non-zero-exit:75; success is none")
        return Ending("non-zero-exit", int(code or 1))
    if colon and name in (*_CAUSES, *_RESPONSES):
        raise _wrong(word, f"has an exit code, which only non-zero-exit takes; write {name}")
    for response in _RESPONSES:
        if word == response:
            return response
    for cause in _CAUSES:
        if word == cause:
            return Ending(cause)
    guess = "".join(f"; did you mean {near}?" for near in get_close_matches(name.lower(), _CAUSES + _RESPONSES, 1))
    choices = f"Causes: {', '.join(_CAUSES)}.\nWhat a person does: {', '.join(_RESPONSES)}."
    raise _wrong(word, f"is not a cause{guess or '.'}\n{choices}")


def _wrong(word: str, fault: str) -> CommandError:
    return CommandError(f"{word[:80]!r} {fault}", UNREADABLE)
