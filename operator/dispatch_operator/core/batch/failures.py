"""Why a batch's tasks failed: what its jobs found out, added up by kind of failure."""

from collections.abc import Iterator

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.status import Record, TaskFailure
from dispatch_operator.api.text import printable
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.diagnosis.tasks import MAX_FAILURES, for_tasks, kind, merged
from dispatch_operator.core.job.output.task_failures import explained


def add(record: BatchStatus, child: ChildJob) -> None:
    new = merged(_failures_of(child))
    failures = merged([*record.task_failures, *new])
    if new and len(failures) > MAX_FAILURES:
        # The newest always gets a place, or a common error that comes late could never overtake the early ones.
        others = [failure for failure in failures if kind(failure) != kind(new[0])]
        failures = [failure for failure in failures if failure not in others[MAX_FAILURES - 1 :]]
    record.task_failures = failures


def commonest(record: Record) -> str:
    """A sentence with the commonest error, if any is known."""
    if not record.task_failures:
        return ""
    failure = record.task_failures[0]
    who = f"Task {failure.example}" + (f" and {failure.count - 1:,} more" if failure.count > 1 else "")
    return f"{who} failed{f' with {failure.reason}' if failure.reason else ''}: {failure.error.rstrip('.')}."


def advice(ctx: BatchContext) -> Iterator[str]:
    failures, where = ctx.record.task_failures, f"{ctx.ref.name} -n {ctx.ref.namespace}"
    if failures and failures[0].hint:
        yield f"Hint: {failures[0].hint}"
    yield f"To list the failed tasks and their errors: kubectl dispatch status dbatch/{where}"
    if failures:
        rank = f" --rank {failures[0].rank}" if failures[0].rank else ""
        yield f"To read its output: kubectl dispatch logs dbatch/{where} --task {failures[0].example}{rank}"


def _failures_of(child: ChildJob) -> Iterator[TaskFailure]:
    known, unsuccessful = explained(child.record), set(child.unsuccessful)
    rest = unsuccessful - {task for at, task in enumerate(child.tasks) if at in known}
    for failure in child.record.task_failures:
        if tasks := [task for at, task in enumerate(child.tasks) if known.get(at) is failure and task in unsuccessful]:
            yield for_tasks(failure, tasks)
    outcome, reports = child.record.outcome, child.record.reports
    if outcome is None or outcome.result == "succeeded":
        return
    failed = {rank if child.array else at for rank, word in enumerate(reports) for at, c in enumerate(word) if c == "F"}
    if unfinished := [task for at, task in enumerate(child.tasks) if task in rest and at not in failed]:
        how = "was cancelled" if outcome.result == "cancelled" else f"ended with {outcome.cause}"
        error, reason = f"its job {how} before the task had finished", child.record.reason
        evidence = printable(f"Job {child.name}: {outcome.detail}", 700)
        lost = TaskFailure(count=0, tasks="", reason=reason, error=error, example=unfinished[0], evidence=evidence)
        yield for_tasks(lost, unfinished)
