"""`kubectl dispatch`. Each module in `commands` has a Typer app of its own, and they are joined here."""

from importlib.metadata import version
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
        return super().parse_args(ctx, [*args[start : start + 1], *args[:start], *args[start + 1 :]])

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (CommandError, ClientError) as error:
            print_stderr(f"error: {error}")
            raise typer.Exit(exit_code(error)) from None


app = typer.Typer(cls=_Plugin, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (run, plan, drill, status, watch, logs, results, escalations, cancel, answers, rerun, convert):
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
