"""The phase and the message: what a job is doing or waiting for, and until when."""

from dispatch_operator.api.history import Execution, Submission
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.status import Outcome, Recovery
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import FINAL_PHASES, Phase
from dispatch_operator.core import commands, dependencies, expiry
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.record import standing_loss
from dispatch_operator.core.job.recover import moves, recovery, refills
from dispatch_operator.core.job.run import executions, losses, wording
from dispatch_operator.core.job.submit import cleanup, placement, silence, submissions
from dispatch_operator.core.phases import PhaseAndMessage, nothing_new, set_phase, short_list
from dispatch_operator.core.port import Object


def describe(ctx: JobContext) -> None:
    phase, message = _current_phase(ctx)
    record, remarks = ctx.record, []
    if record.submissions and record.outcome is None:
        if ctx.not_understood and not _blocked(ctx):
            remarks.append(f"Nothing new is started: {ctx.not_understood}.")
        elif not ctx.not_understood and ctx.job.spec_hash != record.spec_hash:
            remarks.append("The spec was changed after it was submitted: change it back, or the job cannot rerun.")
        remarks += [*silence.remarks(ctx, phase), *moves.remarks(ctx)]
    if record.checkpoint_warning:
        remarks.append("Warning: the job has not used its checkpoint; see status.checkpointWarning.")
    settled = cleanup.settled(ctx)
    remarks += [*dependencies.remarks(record), *expiry.review(ctx, settled=settled)]
    loss, earlier = standing_loss(record), record.message
    record.reason = loss.reason if loss else None
    set_phase(ctx, phase, message, remarks, settled=settled, lead=wording.lead(loss) if loss else "")
    if record.message != earlier and (execution := ctx.execution):
        _announce_obstacle(ctx, execution)


def _announce_obstacle(ctx: JobContext, execution: Execution) -> None:
    """A wait for an image or a volume seldom ends by itself, and `describe` does not show the Events of pods."""
    for obj in ctx.objects_of(execution).runners:
        waits = obj.waiting and obj.started_at is None and obj.end is None and not obj.delegates
        if waits and (obj.placed_at or "volume" in (obj.waiting or "").lower()):
            key = f"waiting:{execution.id}:{'start' if obj.placed_at else 'node'}"
            ctx.effects.append(Announce(key, "Waiting", _unstarted(ctx, execution, obj)))
            return


def _blocked(ctx: JobContext) -> bool:
    """Whether the job's next step is to start something, which it may not while its record is not understood."""
    running = ctx.execution is not None and ctx.execution.opened_at is not None
    return ctx.not_understood is not None and not (running or ctx.record.hold)


def _current_phase(ctx: JobContext) -> PhaseAndMessage:
    record = ctx.record
    if record.outcome:
        return FINAL_PHASES[record.outcome.result], _finished(ctx, record.outcome)
    if record.refusal:
        return "Refused", record.refusal.message
    if ctx.not_understood and _blocked(ctx):
        return "Held", nothing_new(ctx, ctx.not_understood)
    if hold := record.hold:
        release = commands.answer(ctx, "release", hold.instance)
        refused = submissions.last_refused(ctx.open_submission) if ctx.open_submission else None
        why = f"Held after {hold.cause}" + (f", as the grown job was refused: {refused.detail}" if refused else "")
        return "Held", f"{why}; overdue at {timestamp(hold.deadline)}. To run it again: {release}"
    if record.recovery:
        return "Recovering", _recovering(ctx, record.recovery)
    if execution := ctx.execution:
        return _executing(ctx, execution)
    if submission := ctx.open_submission:
        if submission.placement and (due := submission.placement.retry_at):
            what = (
                f"An attempt was given back: {(submissions.last_refused(submission) or submission.attempts[-1]).detail}"
            )
            return "Queued", f"{what}. The next is due at {timestamp(due)}."
        return "Submitting", _submitting(ctx, submission)
    if record.executions:
        unanswered = f"Lost to {record.executions[-1].cause}; waiting for the scheduler to answer."
        return "Recovering", refills.waiting_message(ctx) or unanswered
    return _unsubmitted(ctx)


def _unsubmitted(ctx: JobContext) -> PhaseAndMessage:
    if isinstance(ctx.job.spec, JobSpec) and ctx.job.spec.plan_only:
        return "Planned", "Planned only. Remove spec.planOnly to run it."
    if waiting := dependencies.waiting_message(ctx):
        return "Waiting", waiting
    return "Submitting", "Adding the finalizer that ties the job to its scheduler."


def _submitting(ctx: JobContext, submission: Submission) -> str:
    last = submission.attempts[-1]
    name = f"{submission.number}/{last.number}"
    if last.state == "Intended":
        return f"Creating the objects of attempt {name}, gated."
    what = f"Attempt {name} {'was refused' if last.refusal else 'did not complete'}: {last.detail}."
    if submissions.can_retry(submission) and last.retry_at:
        retry = f"Retry {submission.retries + 1} of {ctx.resolved.max_retries}"
        if ctx.reached(last.retry_at):
            return f"{what} {retry} waits until the attempts that got no answer have been looked for."
        return f"{what} {retry} is due at {timestamp(last.retry_at)}."
    unanswered = [a for a in submissions.current_attempts(submission) if a.state == "Unresolved"] or [last]
    if not ctx.reached(deadline := unanswered[-1].intended_at + span(ctx.resolved.unresolved_age)):
        return f"{what} No retry is left; looking for what got no answer until {timestamp(deadline)}."
    return f"{what} No retry is left; waiting for a person to abandon what got no answer."


def _executing(ctx: JobContext, execution: Execution) -> PhaseAndMessage:
    matched, name = ctx.objects_of(execution), f"Execution {execution.id}"
    if loss := execution.provisional:
        if loss.cause != "non-zero-exit":
            what = f"{name} is being stopped for {loss.cause}"
            return "Running", f"{what}; waiting for its ranks to end, in case one of them ran out of memory first."
        first = losses.first_exit(ctx, loss, matched.runners)
        rank = losses.rank_of(first) if first else loss.rank
        what = f"{wording.lead(loss)} Rank {rank} exited with code {loss.exit_code}".lstrip()
        return "Running", f"{what}; waiting for the other ranks to stop, in case one of them was lost first."
    working = [obj for obj in matched.runners if obj.alive and obj.end is None]
    unstarted = [obj for obj in working if obj.started_at is None]
    # Ranks that work together are not running until all of them are.
    behind = not ctx.resolved.array and (bool(unstarted) or (bool(matched.unseen) and ctx.record.phase != "Running"))
    phase: Phase = "Running" if execution.started_at and not behind else "Queued"
    if not (execution.started_at or execution.opened_at):
        phase = "Submitting"
    if held := executions.held_objects(matched):
        return (
            phase,
            f"{held[0].name} is held by {printable(held[0].held_by or '', 200)}, who must lift the hold.",
        )
    if phase == "Submitting":
        return phase, f"Opening the chosen objects of attempt {execution.submission}/{execution.attempt}."
    if matched.unseen:
        return phase, f"{name}: waiting for the scheduler to show its objects."
    for obj in working:
        if since := obj.unreachable_since:
            deadline = timestamp(losses.node_deadline(ctx, since))
            return (
                phase,
                f"{name}: node {', '.join(obj.nodes)} is not Ready, and counts as lost at {deadline}.",
            )
    if suspended := [obj.name for obj in working if obj.suspended]:
        return phase, f"{name}: the scheduler has suspended {short_list(suspended)}. That time counts towards no limit."
    if some := placement.partial(ctx, matched):
        due = placement.give_back_at(ctx, some)
        keeps = f", and give their nodes back at {timestamp(due)}" if due else ""
        count = f"{some.placed} of {ctx.resolved.nodes} ranks are placed{keeps}."
        stuck = [obj for obj in unstarted if obj.placed_at and obj.waiting][:1]
        return phase, " ".join([count, *(_unstarted(ctx, execution, obj) for obj in (some.waiting, *stuck))])
    if unstarted:
        none_placed = ctx.resolved.nodes > 1 and not (ctx.resolved.array or any(obj.placed_at for obj in working))
        count = f"0 of {ctx.resolved.nodes} ranks are placed. " if none_placed else ""
        return phase, count + _unstarted(ctx, execution, next((obj for obj in unstarted if obj.waiting), unstarted[0]))
    due = None if ctx.resolved.array else losses.time_deadline(ctx, execution.started_at, matched.runners)
    return phase, f"{name} is running" + (f", until {timestamp(due)} at the latest." if due else ".")


def _unstarted(ctx: JobContext, execution: Execution, obj: Object) -> str:
    if obj.placed_at and obj.at_barrier:
        goal, until = "at the barrier", ""
    elif obj.placed_at:
        goal, due = "to start", obj.placed_at + span(ctx.resolved.launch_limit)
        until = f" until {timestamp(due)}"
    else:
        avoided, queue_due = (
            ctx.record.submissions[-1].avoid_nodes,
            losses.queue_deadline(ctx, execution),
        )
        goal = "for a node" + (f" other than {', '.join(avoided[-3:])}" if avoided else "")
        until = f" until {timestamp(queue_due)}" if queue_due else ""
    why = f": {printable(obj.waiting, 600).rstrip('.')}" if obj.waiting else ""
    return f"{obj.name} is waiting {goal}{until}{why}."


def _recovering(ctx: JobContext, due: Recovery) -> str:
    action = f"fall back to {due.fallback}" if due.fallback else due.action
    what = f"Will {action} after {ctx.record.executions[-1].cause}"
    if not ctx.reached(due.not_before):
        return f"{what}, at {timestamp(due.not_before)}."
    if answer := moves.awaited_answer(ctx, due):
        return f"{what}, once {answer}."
    awaited = recovery.awaited(ctx, due)
    return f"{what}, once these have stopped: {short_list(awaited)}." if awaited else f"{what}."


def _finished(ctx: JobContext, outcome: Outcome) -> str:
    headline = outcome.detail.splitlines()[0]
    left = list(cleanup.why_unsettled(ctx))
    return f"{headline} Not settled: {short_list(left)}." if left else headline
