"""`status`: what has happened to one job or batch, or a line for each."""

from collections.abc import Iterator

import typer

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.status import JobStatus
from dispatch_operator.cli import options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.jobs import KINDS, StoredBatch, Subject, fetch_subject
from dispatch_operator.cli.terminal import UNREADABLE, CommandError, remark, say, say_document, say_json
from dispatch_operator.cli.timeline import timeline
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.kube.api import Api

commands = typer.Typer()


@commands.command()
def status(
    name: options.OptionalName = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show a job's or a batch's timeline. Without a name, list them."""
    connection = Connection(namespace, context, kubeconfig)
    if name is None:
        scope = None if all_namespaces else connection.namespace
        connection.run(lambda api: _list(api, scope, as_json=output == "json"))
        return
    if all_namespaces:
        raise CommandError("a name cannot be looked up in every namespace; use -n", UNREADABLE)
    named = options.subject(name)

    async def show(api: Api) -> None:
        subject = await fetch_subject(api, connection.namespace, named)
        failed = await failed_tasks(api, subject) if isinstance(subject, StoredBatch) else None
        if output == "json":
            events = [{"at": timestamp(at), "what": what} for at, what in timeline(subject)]
            whole = {"failedIndexes": str(failed)} if failed else {}
            say_json(_about(subject) | {"timeline": events, "status": subject.record.document()} | whole)
        else:
            _describe(subject, failed)

    connection.run(show)


async def failed_tasks(api: Api, batch: StoredBatch) -> Ranges:
    """What the batch's own list had no room for, its jobs still know."""
    record = batch.record
    listed = Ranges.parse(record.failed_indexes) if record.failed_indexes else Ranges()
    if not record.failed_indexes_cut:
        return listed
    members = (ChildJob.from_document(job) for job in await batch.jobs(api))
    counted = (member for member in members if member.accepted and member.finished and _current(record, member))
    return listed.adding(task for member in counted for task in member.unsuccessful)


def _current(record: BatchStatus, member: ChildJob) -> bool:
    """Whether no retry has taken its failed tasks yet."""
    if member.pass_number >= record.retried_at_pass:
        return True
    retry = record.retry
    return retry is not None and member.pass_number >= retry.since_pass and member.group >= retry.next_group


def _about(subject: Subject) -> dict[str, object]:
    ref, record = subject.ref, subject.document.get("status", {})
    shown = {"phase": record.get("phase"), "message": record.get("message")}
    return {"namespace": ref.namespace, "kind": ref.kind, "name": ref.name} | shown


async def _list(api: Api, namespace: str | None, *, as_json: bool) -> None:
    subjects = [kind(d) for kind in KINDS async for d in api.list(kind.RESOURCE, namespace) if not owning_batch(d)]
    names = [str(subject) if namespace else f"{subject.ref.namespace} {subject}" for subject in subjects]
    width = max(map(len, names), default=0)
    for name, about in zip(names, map(_about, subjects), strict=True):
        if as_json:
            say_json(about)
        else:
            say(f"{name:<{width}}  {about['phase'] or 'New':<10}  {about['message'] or ''}")
    if not subjects:
        remark(f"There is no job or batch in {f'the namespace {namespace}' if namespace else 'any namespace'}.")


def _describe(subject: Subject, failed: Ranges | None) -> None:
    record = subject.record
    say(f"{subject} is {record.phase or 'not seen by an operator yet'}. {record.message or ''}")
    if record.plan:
        say("Plan")
        say("\n".join(record.plan.summary), indent=2)
    say("Timeline")
    for at, what in timeline(subject):
        first, _, rest = what.partition("\n")
        say(f"{timestamp(at)}  {first}", indent=2)
        if rest:
            say(rest, indent=26)
    for line in _of_job(record) if isinstance(record, JobStatus) else _of_batch(record, failed or Ranges()):
        say(line)
    if failed:
        # Digits only, and far longer than any other line may be.
        say_document(f"Failed tasks: {failed}\n")
    for escalation in (escalation for escalation in record.escalations if escalation.open):
        say(f"Waiting for a person: {escalation.id}")
        say(escalation.detail, indent=2)


def _of_job(record: JobStatus) -> Iterator[str]:
    if record.folded and record.folded.executions:
        causes = ", ".join(f"{count} {cause}" for cause, count in record.folded.executions.items())
        yield f"Earlier executions: {causes}"
    for budget in record.budgets if record.plan else ():
        allowed = record.plan and record.plan.rules[budget.rule].effective.budget
        yield f"Rule {budget.rule} has spent {budget.spent} of its budget of {allowed}"


def _of_batch(record: BatchStatus, failed: Ranges) -> Iterator[str]:
    if record.tasks:
        yield "Tasks: " + ", ".join(f"{count:,} {state}" for state, count in record.tasks if count)
        if (unknown := record.tasks.failed - len(failed)) > 0:
            yield f"{unknown:,} failed tasks cannot be named, because their jobs were deleted"
