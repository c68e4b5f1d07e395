"""`escalations`: the on-call list."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import typer

from dispatch_operator.api.escalation import Escalation, answer_to
from dispatch_operator.cli import options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.jobs import KINDS, StoredBatch, StoredJob, Subject
from dispatch_operator.cli.terminal import FAILED, CommandError, remark, say, say_json
from dispatch_operator.core.batch.escalations import answer_to_batch
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.api import Api

commands = typer.Typer()

# A detail ends with a command for people who have no plugin. The list shows the shorter one.
_PLAIN_COMMAND = re.compile(r"\n[^\n]*: kubectl patch [^\n]*\Z")


@dataclass(frozen=True)
class Call:
    """An open escalation, or a hold."""

    job: JobRef
    kind: str
    id: str
    since: datetime
    detail: str
    answer: tuple[str, ...]
    """The plugin's arguments that answer it."""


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
    found, unreadable = connection.run(lambda api: _gather(api, scope))
    for call in sorted(found, key=lambda call: call.since):
        _show(call, connection, as_json=output == "json")
    for problem in unreadable:
        remark(f"error: {problem}")
    if unreadable:
        raise typer.Exit(FAILED)
    if not found:
        remark(f"Nothing waits for a person in {f'the namespace {scope}' if scope else 'any namespace'}.")


async def _gather(api: Api, namespace: str | None) -> tuple[list[Call], list[CommandError]]:
    found, unreadable = list[Call](), list[CommandError]()
    for kind in KINDS:
        async for document in api.list(kind.RESOURCE, namespace):
            try:
                # A batch calls for its jobs.
                found += () if owning_batch(document) else calls(kind(document))
            except CommandError as error:
                unreadable.append(error)
    return found, unreadable


def calls(job: Subject) -> Iterator[Call]:
    record, ref = job.record, job.ref
    if isinstance(job, StoredJob) and (hold := job.record.hold):
        since = next((c.last_transition_time for c in record.conditions if c.type == "Held"), hold.deadline)
        yield Call(ref, "hold", hold.instance, since, hold.detail, ("release", ref.name, hold.instance))
    for escalation in (escalation for escalation in record.escalations if escalation.open):
        answer = _batch_answer(job, escalation) if isinstance(job, StoredBatch) else _answer(ref.name, escalation)
        yield Call(ref, "escalation", escalation.id, escalation.committed_at, escalation.detail, answer)


def _answer(name: str, escalation: Escalation) -> tuple[str, ...]:
    if (action := answer_to(escalation.kind)) == "cancel":
        return action, name
    return action, name, escalation.about if action == "release" else escalation.id


def _batch_answer(batch: StoredBatch, escalation: Escalation) -> tuple[str, ...]:
    if (action := answer_to_batch(escalation.id)) in ("resume", "retry-failed", "cancel"):
        return action, str(batch)
    return action, str(batch), escalation.id


def _show(call: Call, connection: Connection, *, as_json: bool) -> None:
    command = shlex.join(["kubectl", "dispatch", *call.answer, *connection.flags(call.job.namespace)])
    detail = _PLAIN_COMMAND.sub("", call.detail)
    if as_json:
        about = {"namespace": call.job.namespace, "job": call.job.name, "type": call.kind, "id": call.id}
        say_json(about | {"since": timestamp(call.since), "detail": detail, "command": command})
        return
    say(f"{call.job.namespace}/{call.job.name}  {call.kind} {call.id}  {_age(datetime.now(UTC) - call.since)} ago")
    say(detail, indent=2)
    say(f"To {call.answer[0]}: {command}", indent=2)
    say("")


def _age(length: timedelta) -> str:
    seconds = max(0, int(length.total_seconds()))
    units = {"d": 86400, "h": 3600, "m": 60}
    return next((f"{seconds // size}{unit}" for unit, size in units.items() if seconds >= 2 * size), f"{seconds}s")
