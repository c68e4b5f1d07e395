"""`logs`: a job's output by execution and rank, or one task's."""

from typing import Annotated

import typer

from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, CommandError, print_output, print_stderr
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import OutputGoneError
from dispatch_operator.client.output import OutputQuery, job_output, task_output
from dispatch_operator.client.subjects import StoredBatch, fetch_subject
from dispatch_operator.kube.api import Api

commands = typer.Typer()


@commands.command()
def logs(
    name: options.Name,
    execution: Annotated[
        str | None,
        typer.Option("--execution", "-e", help="Its id, its epoch, or its number from 1. Default: the latest."),
    ] = None,
    previous: Annotated[bool, typer.Option("--previous", "-p", help="The execution before the latest.")] = False,
    rank: Annotated[int | None, typer.Option(min=0, help="Default: the rank at fault, or else 0.")] = None,
    task: Annotated[str | None, typer.Option(help="Of a batch: a task's index or name.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the rank ends, or a job with fallbacks has.")
    ] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Print a rank's output, or a task's."""
    connection, named = Connection(namespace, context, kubeconfig), options.subject_name(name)
    if execution and previous:
        raise CommandError("give one of --execution and --previous", EXIT_BAD_INPUT)
    query = OutputQuery(execution, previous, rank, follow)

    async def show(api: Api) -> None:
        subject = await fetch_subject(api, connection.namespace, named)
        if isinstance(subject, StoredBatch) != (task is not None):
            fix = "name a task with --task, or one of its jobs" if task is None else "--task is for batches"
            raise CommandError(f"{subject} is a {subject.KIND}; {fix}", EXIT_BAD_INPUT)
        if isinstance(subject, StoredBatch):
            lines = task_output(api, subject, task or "", query, on_end=print_stderr, on_gone=_warn_gone, on_note=_note)
        else:
            lines = job_output(api, subject, query, _note)
        async for line in lines:
            print_output(line)

    connection.run(show)


def _note(text: str) -> None:
    print_stderr(f"note: {text}")


def _warn_gone(error: OutputGoneError) -> None:
    print_stderr(f"warning: {error.summary}")
