"""Which tasks go next: those that `only` selects and no earlier job has had, or the failed ones in a retry."""

from collections.abc import Sequence

from dispatch_operator.api.batch import BatchSpec, Controls
from dispatch_operator.api.batch_status import BatchStatus, Retry, Selection
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.core.batch import earlier_jobs
from dispatch_operator.core.batch.children import ChildJob, NewJob
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.grouping import Grouping

MAX_SELECTION_BYTES = 8 * 1024
# A long stretch of groups with nothing to submit is skipped in several decisions, so that other work goes on.
_TASKS_PER_DECISION = 30_000
_GROUPS_PER_RETRY_DECISION = 16


def cursor(record: BatchStatus) -> Selection | Retry:
    return record.retry or record.selections[-1]


def groups_to_observe(record: BatchStatus) -> range:
    """The groups whose jobs the next decision may need to see. If it gets past them, it asks to run again."""
    first = cursor(record).next_group if record.selections else 0
    # Two: the group whose job may now be accepted, and the one after it.
    return range(first, first + (_GROUPS_PER_RETRY_DECISION if record.retry and record.failed_indexes_cut else 2))


def exhausted(ctx: BatchContext) -> bool:
    return cursor(ctx.record).next_group >= ctx.plan.groups


def begin_pass(ctx: BatchContext, controls: Controls) -> None:
    """Between jobs: ends a retry, follows a change of `only`, or starts the retry that is wanted."""
    record = ctx.record
    if record.retry and exhausted(ctx):
        record.retry = None
        record.pass_number += 1
    if record.retry:
        return
    if controls.only != record.selections[-1].only:
        # An entry takes about 50 bytes besides its text.
        kept = [selection for selection in record.selections if selection.next_group]
        if sum(len(selection.only or "") + 50 for selection in kept) > MAX_SELECTION_BYTES and controls.only:
            ctx.obstacle = "spec.only has had too many values to record another; remove it, or change it back"
            return
        record.selections = [*kept, Selection(only=controls.only, next_group=0)]
        record.pass_number += 1
    elif record.retry_wanted and exhausted(ctx) and not record.active:
        record.pass_number += 1
        record.retry = Retry(since_pass=record.retried_at_pass, next_group=0)
        record.retry_wanted, record.retried_at_pass = False, record.pass_number
        # Every failed task is about to run again.
        record.task_failures = []


def next_job(ctx: BatchContext, spec: BatchSpec, groups: Grouping) -> NewJob | None:
    """Moves past the groups that have nothing to submit, and gives the first that has."""
    record, place, looked_at = ctx.record, cursor(ctx.record), 0
    selections = _parsed(record)
    listed = ctx.listed_failures if record.retry else Ranges()
    while not exhausted(ctx):
        needs_jobs = record.retry and record.failed_indexes_cut
        if looked_at >= _TASKS_PER_DECISION or (needs_jobs and place.next_group not in ctx.seen.upcoming):
            ctx.wake_at = ctx.now
            return None
        group, tasks = place.next_group, groups[place.next_group]
        if record.retry:
            wanted, had_a_job = _failed(ctx, record.retry, group, tasks, listed), True
        else:
            wanted, had_a_job = _unsubmitted(selections, group, tasks)
        if wanted is None:
            return None
        if wanted:
            suffix = record.pass_number if had_a_job else None
            earlier = [*earlier_jobs.uids(ctx, group, wanted), *groups.resumed.get(group, ())]
            return NewJob(ctx.ref, spec, ctx.plan, group, record.pass_number, suffix, wanted, earlier)
        place.next_group, looked_at = group + 1, looked_at + len(tasks) + 2
    return None


def never_submitted(record: BatchStatus, groups: Grouping) -> list[int]:
    """The tasks that were in no job, whether or not `only` selects them."""
    selections = [*_parsed(record), (None, Selection(next_group=0))]
    return [task for group in range(len(groups)) for task in _unsubmitted(selections, group, groups[group])[0]]


def not_retried(record: BatchStatus, child: ChildJob) -> bool:
    """Whether no retry has submitted this job's failed tasks again."""
    if child.pass_number >= record.retried_at_pass:
        return True
    retry = record.retry
    return retry is not None and child.pass_number >= retry.since_pass and child.group >= retry.next_group


def _parsed(record: BatchStatus) -> list[tuple[Ranges | None, Selection]]:
    return [(Ranges.parse(s.only) if s.only else None, s) for s in record.selections]


def _unsubmitted(
    selections: Sequence[tuple[Ranges | None, Selection]], group: int, tasks: Sequence[int]
) -> tuple[list[int], bool]:
    """The tasks to submit, and whether the group has had a job before."""
    past = [ranges for ranges, selection in selections[:-1] if group < selection.next_group]
    new = [task for task in tasks if not any(ranges is None or task in ranges for ranges in past)] if past else tasks
    only = selections[-1][0]
    return [task for task in new if only is None or task in only], len(new) < len(tasks)


def _failed(ctx: BatchContext, retry: Retry, group: int, tasks: Sequence[int], listed: Ranges) -> list[int] | None:
    """The group's failed tasks, or None while that is not known yet.

    If the batch's list of failures was cut, the group's own jobs have the rest.
    """
    failed: set[int] = set()
    for child in ctx.seen.upcoming[group] if ctx.record.failed_indexes_cut else ():
        if retry.since_pass <= child.pass_number < ctx.record.retried_at_pass and not child.gated:
            if not child.finished:
                return None
            failed.update(child.unsuccessful if child.accepted else ())
    return [task for task in tasks if task in failed or task in listed]
