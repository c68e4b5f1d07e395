"""`kubectl dispatch`. Each family of commands is a module with its own `commands`, added here."""

from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dispatch_operator.cli import answers, cancel, drill, escalations, logs, plan, rerun, status, watch
from dispatch_operator.cli.convert import convert
from dispatch_operator.cli.options import CONNECTION_FLAGS
from dispatch_operator.cli.terminal import CommandError, remark, say


class _Plugin(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """kubectl takes `-n` and its like before the command too."""
        start = 0
        while start < len(args) and args[start].startswith(CONNECTION_FLAGS):
            start += 2 if args[start] in CONNECTION_FLAGS else 1
        return super().parse_args(ctx, [*args[start : start + 1], *args[:start], *args[start + 1 :]])

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except CommandError as error:
            remark(f"error: {error}")
            raise typer.Exit(error.code) from None


app = typer.Typer(cls=_Plugin, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for family in (plan, drill, status, watch, logs, escalations, cancel, answers, rerun):
    app.add_typer(family.commands)
# In a group of its own, or the help would list it first.
_converting = typer.Typer()
_converting.command()(convert)
app.add_typer(_converting)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"kubectl-dispatch {version('dispatch-operator')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Plan and follow DispatchJobs and DispatchBatches, and answer them when they call for a person."""
