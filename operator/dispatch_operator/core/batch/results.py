"""Counts each finished job's tasks into the record, lets the job go, and ends the batch."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain

from dispatch_operator.api.batch import Controls
from dispatch_operator.api.batch_status import GroupJob
from dispatch_operator.api.status import Outcome
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core import commands
from dispatch_operator.core.batch import accounting, earlier_jobs, failures, selections
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.effects import BatchEffect, DeleteJob, EditJob, ReleaseJob
from dispatch_operator.core.escalations import unused_id
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.job.output.results import announcement
from dispatch_operator.core.unreadable import Leftovers


def collect(ctx: BatchContext) -> None:
    counts = ctx.counts
    for entry in list(ctx.record.active):
        child = ctx.child(entry)
        if not (child.finished if child else entry.uid in ctx.seen.gone):
            continue
        ctx.record.active.remove(entry)
        accounting.add_finished(ctx.record, child)
        # If the job was removed by force, none of its tasks can be shown to have succeeded.
        tasks_known = child is not None and len(child.tasks) == entry.tasks
        unsuccessful = child.unsuccessful if child and tasks_known else _tasks_of(ctx, entry)
        unsuccessful_count = len(unsuccessful) if tasks_known else entry.tasks
        counts.succeeded += entry.tasks - unsuccessful_count
        if ctx.record.cancelled_at:
            counts.cancelled += unsuccessful_count
        elif unsuccessful_count:
            counts.failed += unsuccessful_count
            ctx.list_failures(ctx.listed_failures.adding(unsuccessful))
            if child and tasks_known:
                failures.add(ctx.record, child)
        if child and child.group == entry.group:
            earlier_jobs.remember(ctx, child)
        if child and child.record.result_warning and not ctx.record.result_warning:
            listing = f"kubectl dispatch results dbatch/{ctx.ref.name} -n {ctx.ref.namespace}"
            ctx.record.result_warning = f"{child.record.result_warning}\nTo see every such task: {listing}"
            ctx.effects.append(announcement(ctx.record.result_warning))


def clean_up(ctx: BatchContext) -> None:
    """Cancels the jobs of a cancelled batch, deletes those that never ran, and releases those that are counted."""
    record = ctx.record
    recorded = {entry.uid for entry in (*record.active, *filter(None, [record.submitting]))}
    # An upcoming group may have a settled job that never ran, and whose name the next job needs.
    children = {child.uid: child for child in chain(ctx.seen.children, *ctx.seen.upcoming.values())}
    for child in children.values():
        if fingerprint(child.uid) in recorded:
            if record.cancelled_at and not (child.cancelled or child.record.outcome):
                ctx.effects.append(EditJob(child, {"cancel": True}))
        elif _left_behind(ctx, child) or (child.deleting and child.gated):
            never_ran = child.gated or (child.finished and not child.accepted)
            if never_ran and not child.deleting:
                ctx.effects.append(DeleteJob(child))
            elif child.retained and (never_ran or child.finished):
                ctx.effects.append(ReleaseJob(child))
        elif child.retained and child.finished and not child.accepted and record.stopped_by:
            ctx.effects.append(ReleaseJob(child))


def cancel_everything(children: Sequence[ChildJob]) -> Leftovers[BatchEffect]:
    """For a batch that is cancelled while its record cannot be read."""
    unfinished = [child for child in children if not child.finished]
    cancels: list[BatchEffect] = [EditJob(child, {"cancel": True}) for child in unfinished if not child.cancelled]
    releases = [ReleaseJob(child) for child in children if child.finished and child.retained]
    alive = [f"job {child.name}" for child in children if not child.record.is_true("Settled")]
    return Leftovers(alive, [*cancels, *releases])


def allowed_failures(controls: Controls, total: int) -> int:
    tolerate = controls.tolerate
    return tolerate if isinstance(tolerate, int) else math.floor(Decimal(tolerate[:-1]) * total / 100)


def conclude(ctx: BatchContext) -> None:
    """Unlike a job's, this outcome can be reopened: by retry-failed, or by a change of `only` or `tolerate`."""
    record, counts, controls = ctx.record, ctx.counts, ctx.batch.controls
    busy = record.active or record.submitting or record.retry or record.retry_wanted or not selections.exhausted(ctx)
    if busy or record.cancelled_at or ctx.obstacle or isinstance(controls, str):
        return
    if record.selections[-1].only != controls.only:
        return
    allowed = allowed_failures(controls, counts.total)
    result: Result = "failed" if counts.failed > allowed else "succeeded"
    detail = f"{counts.succeeded:,} of {counts.total:,} tasks succeeded"
    if counts.failed:
        detail += f", and {counts.failed:,} failed, with {allowed:,} tolerated"
    if record.outcome and record.outcome.result == result:
        record.outcome = record.outcome.model_copy(update={"detail": f"{detail}."})
        return
    cause = "non-zero-exit" if result == "failed" else "none"
    record.outcome = Outcome.model_validate({"result": result, "cause": cause, "detail": f"{detail}.", "at": ctx.now})
    ctx.overtake("failed")
    if result == "failed":
        escalation_id = unused_id(record, "failed", "tasks")
        retry = commands.answer(ctx, "retry-failed", escalation_id)
        lines = [
            f"{failures.commonest(record)} {detail}.".lstrip(),
            *failures.advice(ctx),
            f"To run the failed ones again: {retry}",
        ]
        ctx.escalate(escalation_id, "\n".join(lines))


def _tasks_of(ctx: BatchContext, entry: GroupJob) -> Sequence[int]:
    """Without the job, its tasks can be named only if it had all of its group."""
    groups = ctx.seen.groups if ctx.batch.spec_hash == ctx.record.spec_hash else None
    return groups[entry.group] if groups and len(groups[entry.group]) == entry.tasks else ()


def _left_behind(ctx: BatchContext, child: ChildJob) -> bool:
    """Whether the job can never be chosen. That stays true, so it holds even if our record is stale."""
    record = ctx.record
    place = record.pass_number, selections.cursor(record).next_group
    return record.cancelled_at is not None or (0, 0) <= (child.pass_number, child.group) < place
