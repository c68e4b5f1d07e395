"""Parses the arguments of `drill`. Each is an event: how an execution ends or starts, or what a person does."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Final, Literal, get_args

from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, CommandError

PersonAction = Literal["release", "give-up", "overdue", "cancelled"]
"""What a person does. `overdue` means that they do nothing until the hold is past its deadline."""
PARTLY_PLACED: Final = "partly-placed"
"""Only some ranks of the current attempt get a node."""

_PERSON_ACTIONS: tuple[PersonAction, ...] = get_args(PersonAction)
_CAUSES: tuple[Cause, ...] = tuple(cause for cause in get_args(Cause) if cause not in _PERSON_ACTIONS)


@dataclass(frozen=True)
class ExecutionEnd:
    cause: Cause
    exit_code: int | None = None

    def __str__(self) -> str:
        return f"{self.cause}:{self.exit_code}" if self.exit_code else self.cause


DrillEvent = ExecutionEnd | PersonAction | Literal["partly-placed"]


def parse_event(word: str) -> DrillEvent:
    name, colon, code = word.partition(":")
    if name == "non-zero-exit":
        if colon and not (re.fullmatch("[0-9]{1,3}", code) and 1 <= int(code) <= 255):
            raise _bad_word(word, "needs an exit code from 1 to 255, as in non-zero-exit:75; success is none")
        return ExecutionEnd("non-zero-exit", int(code or 1))
    if colon and name in (*_CAUSES, *_PERSON_ACTIONS):
        raise _bad_word(word, f"has an exit code, which only non-zero-exit takes; write {name}")
    if word == PARTLY_PLACED:
        return PARTLY_PLACED
    for action in _PERSON_ACTIONS:
        if word == action:
            return action
    for cause in _CAUSES:
        if word == cause:
            return ExecutionEnd(cause)
    known = (*_CAUSES, *_PERSON_ACTIONS, PARTLY_PLACED)
    guess = "".join(f"; did you mean {near}?" for near in get_close_matches(name.lower(), known, 1))
    choices = f"Causes: {', '.join(_CAUSES)}.\nWhat a person does: {', '.join(_PERSON_ACTIONS)}."
    raise _bad_word(word, f"is not a cause{guess or '.'}\n{choices}\nOn a full cluster: {PARTLY_PLACED}.")


def _bad_word(word: str, problem: str) -> CommandError:
    return CommandError(f"{word[:80]!r} {problem}", EXIT_BAD_INPUT)
