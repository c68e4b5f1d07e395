"""The phase and the message: what a job is doing or waiting for, and until when."""

from dispatch_operator.api.history import Execution, Submission
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.status import Outcome, Recovery
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Phase, Result
from dispatch_operator.core import cleanup, commands, losses, rerunning, running, submitting
from dispatch_operator.core.escalations import listing
from dispatch_operator.core.port import Object
from dispatch_operator.core.turn import Turn, moment

Progress = tuple[Phase, str]

FINAL_PHASES: dict[Result, Phase] = {"succeeded": "Succeeded", "failed": "Failed", "cancelled": "Cancelled"}


def describe(turn: Turn) -> Progress:
    phase, message = _stand(turn)
    record, remarks = turn.record, []
    if turn.seen.trouble:
        remarks.append(f"The last call failed and is being repeated: {printable(turn.seen.trouble, 400)}.")
    if record.submissions and record.outcome is None and turn.job.spec_hash != record.spec_hash:
        remarks.append("The spec was changed after it was submitted: change it back, or the job cannot rerun.")
    # A hold's message has to end with its command.
    return phase, " ".join([*remarks, message] if phase == "Held" else [message, *remarks])


def _stand(turn: Turn) -> Progress:
    record = turn.record
    if record.outcome:
        return FINAL_PHASES[record.outcome.result], _finished(turn, record.outcome)
    if record.refusal:
        return "Refused", record.refusal.message
    if hold := record.hold:
        release = commands.answer(turn, "release", hold.instance)
        return (
            "Held",
            f"Held after {hold.cause}; overdue at {moment(hold.deadline)}. To run it again: {release}",
        )
    if record.recovery:
        return "Recovering", _recovering(turn, record.recovery)
    if execution := turn.execution:
        return _executing(turn, execution)
    if submission := turn.open_submission:
        return "Submitting", _submitting(turn, submission)
    return _unsubmitted(turn)


def _unsubmitted(turn: Turn) -> Progress:
    if isinstance(turn.job.spec, JobSpec) and turn.job.spec.plan_only:
        return "Planned", "Planned only. Remove spec.planOnly to run it."
    pending = [
        dependency.name + ("" if dependency.uid else ", which does not exist yet")
        for dependency in turn.record.dependencies
        if not dependency.succeeded
    ]
    if pending:
        return "Waiting", f"Waiting for these jobs to succeed: {listing(pending)}."
    return "Submitting", "Adding the finalizer that ties the job to its scheduler."


def _submitting(turn: Turn, submission: Submission) -> str:
    last = submission.attempts[-1]
    name = f"{submission.number}/{last.number}"
    if last.state == "Intended":
        return f"Creating the objects of attempt {name}, gated."
    what = f"Attempt {name} {'was refused' if last.refusal else 'did not complete'}: {last.detail}."
    if submitting.can_retry(submission) and last.retry_at:
        retry = f"Retry {submission.retries + 1} of {turn.settings.max_retries}"
        if turn.reached(last.retry_at):
            return f"{what} {retry} waits until the attempts that got no answer have been looked for."
        return f"{what} {retry} is due at {moment(last.retry_at)}."
    unanswered = [a for a in submitting.current_attempts(submission) if a.state == "Unresolved"] or [last]
    if not turn.reached(deadline := unanswered[-1].intended_at + span(turn.settings.unresolved_age)):
        return f"{what} No retry is left; looking for what got no answer until {moment(deadline)}."
    return f"{what} No retry is left; waiting for a person to abandon what got no answer."


def _executing(turn: Turn, execution: Execution) -> Progress:
    roster, name = turn.roster_of(execution), f"Execution {execution.id}"
    if exit_ := execution.provisional:
        what = f"Rank {exit_.rank} exited with code {exit_.exit_code}"
        return "Running", f"{what}; waiting for the other ranks to stop, in case one of them was lost first."
    phase: Phase = "Running" if execution.started_at else "Queued" if execution.opened_at else "Submitting"
    if held := running.held_members(roster):
        return (
            phase,
            f"{held[0].name} is held by {printable(held[0].held_by or '', 200)}, who must lift the hold.",
        )
    if phase == "Submitting":
        return phase, f"Opening the chosen objects of attempt {execution.submission}/{execution.attempt}."
    if roster.unseen:
        return phase, f"{name}: waiting for the scheduler to show its objects."
    working = [member for member in roster.runners if member.alive and member.end is None]
    for member in working:
        if since := member.unreachable_since:
            deadline = moment(since + span(turn.settings.node_lost_after))
            return (
                phase,
                f"{name}: node {', '.join(member.nodes)} is not Ready, and counts as lost at {deadline}.",
            )
    if unstarted := [member for member in working if member.started_at is None]:
        return phase, _unstarted(turn, execution, next((m for m in unstarted if m.waiting), unstarted[0]))
    due = None if turn.settings.array else losses.time_deadline(turn, execution)
    return phase, f"{name} is running" + (f", until {moment(due)} at the latest." if due else ".")


def _unstarted(turn: Turn, execution: Execution, member: Object) -> str:
    if member.placed_at:
        goal, due = "to start", member.placed_at + span(turn.settings.launch_limit)
        until = f" until {moment(due)}"
    else:
        avoided, queue_due = (
            turn.record.submissions[-1].avoid_nodes,
            losses.queue_deadline(turn.settings, execution),
        )
        goal = "for a node" + (f" other than {', '.join(avoided[-3:])}" if avoided else "")
        until = f" until {moment(queue_due)}" if queue_due else ""
    why = f": {printable(member.waiting, 600).rstrip('.')}" if member.waiting else ""
    return f"{member.name} is waiting {goal}{until}{why}."


def _recovering(turn: Turn, due: Recovery) -> str:
    what = f"Will {due.action} after {turn.record.executions[-1].cause}"
    if not turn.reached(due.not_before):
        return f"{what}, at {moment(due.not_before)}."
    awaited = rerunning.awaited(turn, due)
    return f"{what}, once these have stopped: {listing(awaited)}." if awaited else f"{what}."


def _finished(turn: Turn, outcome: Outcome) -> str:
    headline = outcome.detail.splitlines()[0]
    left = list(cleanup.leftovers(turn))
    return f"{headline} Not settled: {listing(left)}." if left else headline
