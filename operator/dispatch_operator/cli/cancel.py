"""`cancel`: stops jobs, and keeps their records."""

import asyncio
from datetime import timedelta
from typing import Annotated

import typer

from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.cli import intents, options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.jobs import Subject, fetch_subject
from dispatch_operator.cli.terminal import FAILED, CommandError, remark, say
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import Document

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
    names, patience = dict.fromkeys(map(options.subject, jobs)), options.patience(timeout)
    connection, intent = Connection(namespace, context, kubeconfig), intents.Cancelling(note)

    async def one(api: Api, name: tuple[Kind | None, str]) -> bool:
        try:
            say(await _cancel(api, await fetch_subject(api, connection.namespace, name), intent, patience))
        except (CommandError, ApiError) as error:
            remark(f"error: {error}")
            return False
        return True

    if not all(connection.run(lambda api: asyncio.gather(*(one(api, name) for name in names)))):
        raise typer.Exit(FAILED)


async def _cancel(api: Api, before: Subject, intent: intents.Cancelling, patience: timedelta) -> str:
    job = await intents.record(api, before, intent, patience)
    if (outcome := job.record.outcome) is None:
        return f"{job}: cancel is written, and not yet recorded"
    if outcome.result != "cancelled":
        raise CommandError(f"{job} was not cancelled, as it has already {outcome.result}")
    # A manifest that says `cancel: false` would conflict with ours on its next server-side apply.
    if before.spec.get("cancel") is False:
        await intents.edit(api, job, _as_in_the_manifest)
    return f"{job} {'was already' if before.record.outcome else 'is'} cancelled"


def _as_in_the_manifest(job: Subject) -> Document | None:
    return {"spec": {"cancel": False}} if job.spec.get("cancel") else None
