"""`report`: where the time of many jobs went, and what their losses cost."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from dispatch_operator.cli import options
from dispatch_operator.cli.report.figures import csv_lines, figures
from dispatch_operator.cli.report.page import page
from dispatch_operator.cli.report.text import text_lines
from dispatch_operator.cli.terminal import print_document, print_json, print_stderr, print_warning
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.report import read_report
from dispatch_operator.core.job.cost.spans import whole

commands = typer.Typer()


@commands.command()
def report(
    all_namespaces: options.AllNamespaces = False,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Count only this much of the past, as in 7d or 12h.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "csv", "html"], typer.Option("--output", "-o", help="html is one file with plots.")
    ] = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Total goodput and the cost of losses by namespace, backend, cause, reason and node."""
    connection, now = Connection(namespace, context, kubeconfig), whole(datetime.now(UTC))
    start = None if since is None else whole(now - options.window(since))
    scope = None if all_namespaces else connection.namespace
    found = figures(connection.run(lambda api: read_report(api, scope, start, now)))
    if output == "json":
        print_json(found)
    elif output == "html":
        print_document(page(found))
    else:
        print_document("".join(f"{line}\n" for line in (csv_lines if output == "csv" else text_lines)(found)))
    for note in found["notes"] if output == "csv" else ():
        print_stderr(f"note: {note}")
    for one in found["unreadable"]:
        print_warning(f"{one['job']} is left out, since it cannot be read: {one['problem']}")
