"""`kubectl dispatch`. Each module in `commands` has a Typer app of its own, and they are joined here."""

from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dispatch_operator.cli.commands import (
    answers,
    cancel,
    convert,
    drill,
    escalations,
    logs,
    plan,
    report,
    rerun,
    results,
    run,
    status,
    watch,
)
from dispatch_operator.cli.options import CONNECTION_FLAGS
from dispatch_operator.cli.terminal import CommandError, exit_code, print_stderr, print_text
from dispatch_operator.client.errors import ClientError


class _Plugin(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Like kubectl, accepts `-n`, `--context` and `--kubeconfig` before the command as well as after it."""
        start = 0
        while start < len(args) and args[start].startswith(CONNECTION_FLAGS):
            start += 2 if args[start] in CONNECTION_FLAGS else 1
        name, words = args[start : start + 1], [*args[:start], *args[start + 1 :]]
        if name and (command := self.commands.get(name[0])):
            words = list(_split_short_flags(command, words))
        return super().parse_args(ctx, [*name, *words])

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (CommandError, ClientError) as error:
            print_stderr(f"error: {error}")
            raise typer.Exit(exit_code(error)) from None


def _split_short_flags(command: Any, words: list[str]) -> Iterator[str]:
    """kubectl reads `-o=json` as `-o json`, where typer would take `=json` for the value."""
    with_value = {flag for option in command.params if not getattr(option, "is_flag", True) for flag in option.opts}
    rest = iter(words)
    for word in rest:
        yield from (word[:2], word[3:]) if word[:2] in with_value and word[2:3] == "=" else (word,)
        if word == "--":
            yield from rest
        elif word in with_value:
            yield from islice(rest, 1)


app = typer.Typer(cls=_Plugin, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (run, plan, drill, status, watch, logs, results, report, escalations, cancel, answers, rerun, convert):
    app.add_typer(module.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print_text(f"kubectl-dispatch {version('dispatch-operator')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Run, plan and follow DispatchJobs and DispatchBatches, and answer them when they call for a person."""
