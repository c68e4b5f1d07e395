"""`cancel`: stops jobs, and keeps their records."""

import asyncio
from typing import Annotated

import typer

from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import EXIT_FAILED, print_stderr, print_text
from dispatch_operator.client import answers
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClientError
from dispatch_operator.client.subjects import SubjectName, fetch_subject
from dispatch_operator.kube.api import Api, ApiError

commands = typer.Typer()


@commands.command()
def cancel(
    jobs: Annotated[list[str], typer.Argument(metavar="NAME...", help="The jobs or batches.")],
    note: options.Note = None,
    timeout: options.Timeout = "30s",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Stop jobs or batches for good, and keep their records."""
    names, max_wait = dict.fromkeys(map(options.subject_name, jobs)), options.timeout(timeout)
    connection = Connection(namespace, context, kubeconfig)

    async def cancel_one(api: Api, name: SubjectName) -> bool:
        try:
            before = await fetch_subject(api, connection.namespace, name)
            after = await answers.cancel(api, before, note, max_wait)
        except (ClientError, ApiError) as error:
            print_stderr(f"error: {error}")
            return False
        if after.result:
            print_text(f"{after} {'was already' if before.result else 'is'} cancelled")
        else:
            print_text(f"{after}: cancel is written, and not yet recorded")
        return True

    if not all(connection.run(lambda api: asyncio.gather(*(cancel_one(api, name) for name in names)))):
        raise typer.Exit(EXIT_FAILED)
