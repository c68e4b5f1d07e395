"""The options and arguments that commands share, spelt as kubectl spells them."""

import re
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Literal

import typer

from dispatch_operator.api.text import NAME_RULE, is_object_name
from dispatch_operator.api.units import span
from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.manifests.drafts import LIMITS_VARIABLE
from dispatch_operator.client.subjects import SubjectName, parse_name
from dispatch_operator.core.plan.limits import Limits

CONNECTION_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")
_HOURS = {"d": 24, "w": 168}

Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace. Default: the context's.")
]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Kubeconfig = Annotated[str | None, typer.Option("--kubeconfig", metavar="FILE", help="The kubeconfig file to use.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Output = Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="json prints one object a line.")]
Files = Annotated[
    list[str],
    typer.Option("--filename", "-f", metavar="FILE", help="A file, a folder, or - for standard input. Repeatable."),
]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", help="Read the folders below those given with -f.")]
Offline = Annotated[
    bool, typer.Option("--offline", help="Use no cluster, and read DispatchBackends from the same files.")
]
LimitSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="NAME=VALUE",
        envvar=LIMITS_VARIABLE,
        help="A limit that the operator runs with, if it is not the default. Repeatable.",
    ),
]
_NAME = typer.Argument(metavar="NAME", help="The job or batch, as NAME, dj/NAME or dbatch/NAME.")
Name = Annotated[str, _NAME]
OptionalName = Annotated[str | None, _NAME]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long to wait until the operator has recorded it. 0 does not wait.")
]


def subject_name(argument: str) -> SubjectName:
    try:
        return parse_name(argument)
    except InvalidArgumentError as error:
        raise typer.BadParameter(str(error), param_hint="NAME") from None


def object_name(name: str, option: str) -> str:
    if not is_object_name(name):
        raise typer.BadParameter(f"{name!r} must be {NAME_RULE}", param_hint=option)
    return name


def limits(settings: list[str] | None) -> Limits:
    try:
        return Limits.parse(settings or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--limit") from None


def window(text: str) -> timedelta:
    """A duration that may also have weeks and days."""
    in_hours = re.sub(r"([0-9]+(?:\.[0-9]+)?)([wd])", lambda term: f"{float(term[1]) * _HOURS[term[2]]:f}h", text)
    with suppress(ValueError):
        if (length := span(in_hours)) >= timedelta(seconds=1):
            return length
    fix = "write a duration from 1s to 3650d, as in 7d, 2w or 1d12h"
    raise typer.BadParameter(f"{text[:80]!r} cannot be used; {fix}", param_hint="--since")


def timeout(text: str) -> timedelta:
    try:
        return span(f"{text}s" if text.isdigit() else text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
