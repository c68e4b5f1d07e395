"""Parses the arguments of `drill`. Each is an event: how an execution ends or starts, or what a person does."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Final, Literal, get_args

from dispatch_operator.api.reading import nearest
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, CommandError
from dispatch_operator.core.plan.reasons import causes_with

PersonAction = Literal["release", "give-up", "overdue", "cancelled"]
"""What a person does. `overdue` means that they do nothing until the hold is past its deadline."""
PARTLY_PLACED: Final = "partly-placed"
"""Only some ranks of the current attempt get a node."""
NODE_SILENT: Final = "node-silent"
"""The node of rank 0 stops renewing its Lease, while Kubernetes still calls it Ready."""
_PUBLISHED = "published"

_PERSON_ACTIONS: tuple[PersonAction, ...] = get_args(PersonAction)
_CAUSES: tuple[Cause, ...] = tuple(cause for cause in get_args(Cause) if cause not in _PERSON_ACTIONS)


@dataclass(frozen=True)
class ExecutionEnd:
    cause: Cause
    exit_code: int | None = None
    reason: str | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.cause, self.exit_code, self.reason) if part)


@dataclass(frozen=True)
class Publish:
    step: int | None = None
    """None stands for the step after the highest so far."""

    def __str__(self) -> str:
        return _PUBLISHED if self.step is None else f"{_PUBLISHED}:{self.step}"


DrillEvent = ExecutionEnd | Publish | PersonAction | Literal["partly-placed", "node-silent"]


def parse_event(word: str) -> DrillEvent:
    name, *rest = word.split(":")
    for cause in _CAUSES:
        if name == cause:
            return _parse_end(word, cause, rest)
    if name == _PUBLISHED:
        if rest and not re.fullmatch("[0-9]{1,15}", ":".join(rest)):
            raise _bad_word(word, f"needs a step of up to 15 digits, as in {_PUBLISHED}:500, or none for a new step")
        return Publish(int(rest[0]) if rest else None)
    if rest and name in (*_PERSON_ACTIONS, PARTLY_PLACED, NODE_SILENT):
        raise _bad_word(word, f"takes no exit code or reason; write {name}")
    if word == PARTLY_PLACED:
        return PARTLY_PLACED
    if word == NODE_SILENT:
        return NODE_SILENT
    for action in _PERSON_ACTIONS:
        if word == action:
            return action
    known = (*_CAUSES, *_PERSON_ACTIONS, PARTLY_PLACED, NODE_SILENT, _PUBLISHED)
    guess = "".join(f"; did you mean {near}?" for near in get_close_matches(name.lower(), known, 1))
    choices = f"Causes: {', '.join(_CAUSES)}.\nWhat a person does: {', '.join(_PERSON_ACTIONS)}."
    others = f"On a full cluster: {PARTLY_PLACED}.\nWhile it runs: {_PUBLISHED}, {_PUBLISHED}:STEP, {NODE_SILENT}."
    raise _bad_word(word, f"is not a cause{guess or '.'}\n{choices}\n{others}")


def check_reasons(events: Iterable[DrillEvent], known: Collection[str]) -> None:
    for event in events:
        if isinstance(event, ExecutionEnd) and event.reason and event.reason not in known:
            problem = "is not an exit code from 1 to 255, a built-in reason or the reason of a signature"
            raise _bad_word(event.reason, f"{problem}; {nearest(event.reason, known)}")


def _parse_end(word: str, cause: Cause, rest: list[str]) -> ExecutionEnd:
    reason = rest[-1] if rest and re.match("[A-Za-z]", rest[-1]) else None
    codes = rest[:-1] if reason else rest
    if codes and cause != "non-zero-exit":
        raise _bad_word(word, f"has an exit code, which only non-zero-exit takes; write {cause}")
    if codes and not (re.fullmatch("[0-9]{1,3}", ":".join(codes)) and 1 <= int(codes[0]) <= 255):
        forms = "non-zero-exit:75, non-zero-exit:gpu-fault or non-zero-exit:75:gpu-fault"
        raise _bad_word(word, f"needs an exit code from 1 to 255, a reason or both, as in {forms}; success is none")
    if reason and cause not in causes_with(reason):
        raise _bad_word(word, f"cannot happen: that reason comes only with {', '.join(causes_with(reason))}")
    return ExecutionEnd(cause, int(codes[0] if codes else 1) if cause == "non-zero-exit" else None, reason)


def _bad_word(word: str, problem: str) -> CommandError:
    return CommandError(f"{word[:80]!r} {problem}", EXIT_BAD_INPUT)
