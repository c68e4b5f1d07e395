"""`results`: a row for each task of a batch, or one for a job."""

import sys
from typing import Annotated, Literal

import typer

from dispatch_operator.cli import options
from dispatch_operator.cli.cells import counted
from dispatch_operator.cli.result_table import ResultTable
from dispatch_operator.cli.terminal import print_document, print_stderr
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.results import Row, rows
from dispatch_operator.client.subjects import fetch_subject
from dispatch_operator.kube.api import Api

commands = typer.Typer()

# A result of 2 KiB can be nested 1,000 levels deep, which is Python's own limit.
_RECURSION_LIMIT = 3000


@commands.command()
def results(
    name: options.Name,
    output: Annotated[
        Literal["text", "json", "csv"], typer.Option("--output", "-o", help="json prints one object a line.")
    ] = "text",
    sort: Annotated[
        str | None, typer.Option(metavar="KEY", help="A result's key, a param or a column. -KEY descends.")
    ] = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show each task's parameters, state and result."""
    connection, named = Connection(namespace, context, kubeconfig), options.subject_name(name)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))

    async def read(api: Api) -> tuple[list[Row], str | None]:
        subject = await fetch_subject(api, connection.namespace, named)
        return await rows(api, subject), subject.record.result_warning

    found, warning = connection.run(read)
    table = ResultTable(found)
    if sort is not None:
        table.sort(sort)
    lines = {"text": table.text_lines, "json": table.json_lines, "csv": table.csv_lines}[output]()
    print_document("".join(f"{line}\n" for line in lines))
    if bad := [row for row in found if row.result_problem]:
        count = counted(len(bad), "result")
        print_stderr(f"warning: {count} cannot be shown; that of task {bad[0].index}: {bad[0].result_problem}")
    elif warning:
        print_stderr(f"warning: {warning.splitlines()[0]}")
