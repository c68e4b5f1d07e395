"""`escalations`: lists what waits for a person, with the command that answers each entry."""

from datetime import UTC, datetime, timedelta

import typer

from dispatch_operator.cli import options
from dispatch_operator.cli.next_commands import answer_command
from dispatch_operator.cli.terminal import EXIT_FAILED, print_json, print_stderr, print_text
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.notices import OpenNotice, list_open_notices
from dispatch_operator.core.context import timestamp

commands = typer.Typer()


@commands.command()
def escalations(
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """List open escalations and holds, oldest first."""
    connection = Connection(namespace, context, kubeconfig)
    scope = None if all_namespaces else connection.namespace
    notices, errors = connection.run(lambda api: list_open_notices(api, scope))
    for notice in notices:
        _print_notice(notice, answer_command(notice, connection), as_json=output == "json")
    for error in errors:
        print_stderr(f"error: {error}")
    if errors:
        raise typer.Exit(EXIT_FAILED)
    if not notices:
        print_stderr(f"Nothing waits for a person in {f'the namespace {scope}' if scope else 'any namespace'}.")


def _print_notice(notice: OpenNotice, command: str, *, as_json: bool) -> None:
    ref = notice.subject
    if as_json:
        about = {"namespace": ref.namespace, "job": ref.name, "type": notice.type, "id": notice.id}
        print_json(about | {"since": timestamp(notice.since), "detail": notice.description, "command": command})
        return
    print_text(f"{ref.namespace}/{ref.name}  {notice.type} {notice.id}  {_age(datetime.now(UTC) - notice.since)} ago")
    print_text(notice.description, indent=2)
    print_text(f"To {notice.action}: {command}", indent=2)
    print_text("")


def _age(length: timedelta) -> str:
    seconds = max(0, int(length.total_seconds()))
    units = {"d": 86400, "h": 3600, "m": 60}
    return next((f"{seconds // size}{unit}" for unit, size in units.items() if seconds >= 2 * size), f"{seconds}s")
