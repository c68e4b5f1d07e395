"""`status`: what has happened to one job or batch, or a line for each."""

import shutil
from collections.abc import Iterator
from datetime import UTC, datetime

import typer

from dispatch_operator.api.batch_status import BatchStatus, TaskCounts
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.usage import Usage
from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import (
    EXIT_BAD_INPUT,
    CommandError,
    print_document,
    print_json,
    print_stderr,
    print_text,
)
from dispatch_operator.cli.usage_text import progress_text, usage_lines
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.progress import failed_tasks
from dispatch_operator.client.subjects import StoredBatch, Subject, fetch_subject, list_subjects
from dispatch_operator.client.timeline import task_failures, timeline
from dispatch_operator.client.usage import batch_usage, current_usage
from dispatch_operator.core.batch.failures import commonest
from dispatch_operator.core.context import timestamp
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
    """Show a job's or a batch's progress, goodput and timeline. Without a name, list them."""
    connection = Connection(namespace, context, kubeconfig)
    if name is None:
        scope = None if all_namespaces else connection.namespace
        connection.run(lambda api: _print_list(api, scope, as_json=output == "json"))
        return
    if all_namespaces:
        raise CommandError("a name cannot be looked up in every namespace; use -n", EXIT_BAD_INPUT)
    named = options.subject_name(name)

    async def show(api: Api) -> None:
        subject = await fetch_subject(api, connection.namespace, named)
        failed = await failed_tasks(api, subject) if isinstance(subject, StoredBatch) else None
        now = datetime.now(UTC)
        usage = (
            await batch_usage(api, subject, now) if isinstance(subject, StoredBatch) else current_usage(subject, now)
        )
        if output == "json":
            print_json(_details(subject, failed, usage))
        else:
            _print_details(subject, failed, usage)
        if subject.problem:
            print_stderr(f"warning: {subject.unreadable_error()}")

    connection.run(show)


def _summary(subject: Subject) -> dict[str, object]:
    ref, state = subject.ref, {"phase": subject.phase, "message": subject.status.get("message")}
    return {"namespace": ref.namespace, "kind": ref.kind, "name": ref.name} | state


def _details(subject: Subject, failed: Ranges | None, usage: Usage | None) -> dict[str, object]:
    events = [{"at": timestamp(at), "what": what} for at, what in timeline(subject)]
    # Until an operator has seen it, status holds only the CRD's default.
    record = {} if subject.status == {"observedGeneration": -1} else subject.status
    optional = {
        "usage": usage and usage.model_dump(mode="json", by_alias=True, exclude_none=True),
        "failedIndexes": str(failed or ""),
        "unreadable": subject.problem,
    }
    return _summary(subject) | {"timeline": events, "status": record} | {k: v for k, v in optional.items() if v}


async def _print_list(api: Api, namespace: str | None, *, as_json: bool) -> None:
    # Only the summaries are kept, since a spec may be large.
    lines = [
        (str(subject) if namespace else f"{subject.ref.namespace} {subject}", _summary(subject))
        async for subject in list_subjects(api, namespace)
    ]
    width = max((len(name) for name, _ in lines), default=0)
    for name, summary in lines:
        if as_json:
            print_json(summary)
        else:
            print_text(f"{name:<{width}}  {summary['phase'] or 'New':<10}  {summary['message'] or ''}")
    if not lines:
        print_stderr(f"There is no job or batch in {f'the namespace {namespace}' if namespace else 'any namespace'}.")


def _print_details(subject: Subject, failed: Ranges | None, usage: Usage | None = None) -> None:
    record = subject.record
    print_text(f"{subject} is {subject.phase or 'not seen by an operator yet'}. {record.message or ''}")
    if isinstance(record, JobStatus) and record.checkpoint_warning:
        print_text(f"Warning: {record.checkpoint_warning}")
    if isinstance(record, JobStatus) and record.result:
        print_text(f"Result: {' '.join(record.result.split())}")
    if record.result_warning:
        print_text(f"Warning: {record.result_warning}")
    now = datetime.now(UTC)
    if isinstance(record, JobStatus) and (progress := progress_text(record, now)):
        print_text(f"Progress: {progress}")
    # `print_text` would strip the chart's indentation. It holds no text of a user's.
    for line in usage_lines(subject, usage, now, shutil.get_terminal_size().columns):
        print_document(f"{line}\n")
    if record.plan:
        print_text("Plan")
        print_text("\n".join(record.plan.summary), indent=2)
    print_text("Timeline")
    for at, what in timeline(subject):
        first, _, rest = what.partition("\n")
        print_text(f"{timestamp(at)}  {first}", indent=2)
        if rest:
            print_text(rest, indent=26)
    for line in _job_counts(record) if isinstance(record, JobStatus) else _batch_counts(record, failed or Ranges()):
        print_text(line)
    if failed:
        # `print_text` would cut this line short. It holds only numbers, so it needs no escaping.
        print_document(f"Failed tasks: {failed}\n")
    for paragraph in task_failures(record):
        print_text(paragraph)
    if isinstance(record, BatchStatus) and record.tasks and (left := record.tasks.failed - _explained(record)) > 0:
        print_text(f"No error is listed for {left:,} of the failed tasks; read their output with logs --task")
    for escalation in (escalation for escalation in record.escalations if escalation.open):
        print_text(f"Waiting for a person: {escalation.id}")
        # A batch's message and its escalation start with the same error.
        print_text(escalation.detail.removeprefix(commonest(record)), indent=2)


def _explained(record: BatchStatus) -> int:
    return sum(failure.count for failure in record.task_failures)


def _job_counts(record: JobStatus) -> Iterator[str]:
    if record.folded and record.folded.executions:
        causes = ", ".join(f"{count} {cause}" for cause, count in record.folded.executions.items())
        yield f"Earlier executions: {causes}"
    rules = {planned.index: planned.effective for planned in record.plan.rules} if record.plan else {}
    for budget in record.budgets:
        rule = rules.get(budget.rule)
        size = f" of {rule.budget}" if rule else ""
        renewed = rule and rule.when_spent == "fall-back" and record.moves
        where = f" at fallback {record.moves[-1].fallback}" if renewed else ""
        yield f"Rule {budget.rule} has spent {budget.spent} of its budget{size}{where}"


def _batch_counts(record: BatchStatus, failed: Ranges) -> Iterator[str]:
    if record.tasks:
        # Only the fields that we know, since one that a later release added need not be a count.
        counts = record.tasks.model_dump(include=set(TaskCounts.model_fields))
        yield "Tasks: " + ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        if (unknown := record.tasks.failed - len(failed)) > 0:
            yield f"{unknown:,} failed tasks cannot be named, because their jobs were deleted"
