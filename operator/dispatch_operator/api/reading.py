"""Reads a document into a model, or says which field is wrong and how to fix it."""

import difflib
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dispatch_operator.api.text import printable

M = TypeVar("M", bound=BaseModel)

MAX_LEVELS = 64
_MAX_PROBLEMS = 5
_MAX_CHOICES = 200
_EXPECTED = {
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "bool_type": "true or false, without quotes",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a mapping, such as {key: value}",
    "model_type": "a mapping, such as {key: value}",
}


class UnreadableError(ValueError):
    """A document does not fit its model. The message names each field and its fix."""


def read(model: type[M], document: object, root: str, *, ignore_unknown: bool = False) -> M:
    try:
        return model.model_validate(
            _without_nulls(document, root), by_name=False, extra="ignore" if ignore_unknown else None
        )
    except ValidationError as error:
        raise explain(model, error, root) from None


def explain(model: type[BaseModel], error: ValidationError, root: str) -> UnreadableError:
    first = error.errors(include_url=False)[:_MAX_PROBLEMS]
    problems = [f"{field_path(root, problem)}: {_advice(model, problem)}" for problem in first]
    if error.error_count() > _MAX_PROBLEMS:
        problems.append(f"and {error.error_count() - _MAX_PROBLEMS} more")
    return UnreadableError("; ".join(printable(problem, 400) for problem in problems))


def nearest(word: str, choices: Iterable[str]) -> str:
    """A question that names the right word, or else the list to choose from."""
    by_lower_case = {choice.lower(): choice for choice in islice(choices, _MAX_CHOICES)}
    if close := difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]}?"
    return f"choose from {', '.join(by_lower_case.values())}"


def _without_nulls(value: object, root: str, level: int = 0) -> object:
    """The API server drops a key whose value is null, so a file must read the same way."""
    if level > MAX_LEVELS:
        raise UnreadableError(f"{root}: is nested deeper than the limit of {MAX_LEVELS} levels")
    if isinstance(value, dict):
        return {key: _without_nulls(item, root, level + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item, root, level + 1) for item in value]
    return value


def field_path(root: str, problem: ErrorDetails) -> str:
    steps = (step for step in problem["loc"] if step != "[key]")
    return root + "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps)


def _advice(model: type[BaseModel], problem: ErrorDetails) -> str:
    given, context = problem["input"], problem.get("ctx", {})
    match problem["type"]:
        case "extra_forbidden" if reason := getattr(model, "LEFT_OUT", {}).get(problem["loc"][-1]):
            return str(reason)
        case "extra_forbidden":
            return f"no such field; {nearest(str(problem['loc'][-1]), _keys_at(model, problem['loc'][:-1]))}"
        case "literal_error":
            choices = context["expected"].split("'")[1::2]
            return f"{str(given)[:80]!r} is not allowed; {nearest(str(given), choices)}"
        case "value_error":
            return str(context["error"])
        case "missing":
            return "is required; add it"
        case "string_type" if not isinstance(given, dict | list):
            return f"must be a string, but YAML read it as {json.dumps(given, default=str)}; put it in quotes"
        case "string_type":
            return "must be a string, not a list or a mapping; put it in quotes"
        case "too_long" | "string_too_long":
            return f"has a length of {len(given)}, past the limit of {context['max_length']}"
        case "too_short" | "string_too_short":
            return "must not be empty"
        case kind if kind in _EXPECTED:
            return f"must be {_EXPECTED[kind]}"
        case _:
            return problem["msg"].replace("Input should", "must")


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if isinstance(step, str):
            field = next(field for field in model.model_fields.values() if field.alias == step)
            model = next(models_in(field.annotation))
    return [field.alias or name for name, field in model.model_fields.items()]


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)
