"""A batch's counts, phase and message."""

from dispatch_operator.api.batch import Controls
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Phase
from dispatch_operator.core import commands
from dispatch_operator.core.batch.turn import BatchTurn
from dispatch_operator.core.progress import FINAL_PHASES, Progress
from dispatch_operator.core.turn import moment


def count(turn: BatchTurn) -> None:
    counts, phases = turn.counts, _phases(turn)
    sizes = [entry.tasks for entry in turn.record.active]
    counts.active = sum(size for size, phase in zip(sizes, phases, strict=True) if phase == "Running")
    counts.pending = sum(sizes) - counts.active
    counts.unsubmitted = counts.total - counts.succeeded - counts.failed - counts.cancelled - sum(sizes)


def unsettled(turn: BatchTurn) -> int:
    record = turn.record
    recorded = len(record.active) + (record.submitting is not None)
    return max(recorded, sum(not member.record.holds("Settled") for member in turn.seen.members))


def describe(turn: BatchTurn) -> Progress:
    record = turn.record
    if record.outcome:
        return FINAL_PHASES[record.outcome.result], " ".join([record.outcome.detail, *_afterwards(turn)])
    if record.refusal:
        return "Refused", record.refusal.message
    if record.started_at is None:
        return "Planned", "Planned only. Remove spec.planOnly to run it."
    counts = turn.counts
    tally = f"{counts.succeeded:,} of {counts.total:,} tasks have succeeded and {counts.failed:,} have failed"
    return _phase(turn), " ".join(filter(None, [f"{tally}; {len(record.active)} jobs are active.", _submitting(turn)]))


def _phases(turn: BatchTurn) -> list[Phase | None]:
    return [member.record.phase if (member := turn.member(entry)) else None for entry in turn.record.active]


def _phase(turn: BatchTurn) -> Phase:
    record, phases = turn.record, _phases(turn)
    next_job = turn.member(record.submitting) if record.submitting else None
    if phases and all(phase == "Held" for phase in phases) and not next_job:
        return "Held"
    if phases:
        return "Queued" if all(phase == "Queued" for phase in phases) and not turn.counts.succeeded else "Running"
    if record.stopped_by:
        return "Held"
    return "Waiting" if turn.obstacle or (next_job and next_job.record.phase == "Waiting") else "Submitting"


def _submitting(turn: BatchTurn) -> str | None:
    record, controls = turn.record, turn.batch.controls
    if record.stopped_by:
        return f"Submitting has stopped. To go on: {commands.answer(turn, 'resume', record.stopped_by)}"
    if turn.obstacle:
        return f"Nothing is being submitted: {printable(turn.obstacle, 600)}."
    if record.retry_at:
        return f"Submitting pauses until {moment(record.retry_at)}: {record.submit_log[-1].detail}."
    member = turn.member(record.submitting) if record.submitting else None
    if member and not member.gated and (member.refusals or member.record.phase in ("Waiting", "Refused")):
        return f"Submitting waits for job {member.name}: {printable(member.record.message or '', 800)}"
    if record.retry_wanted:
        return "The failed tasks are submitted again when all others have finished."
    if isinstance(controls, Controls) and len(record.active) >= controls.max_active_jobs and turn.counts.unsubmitted:
        return "That is maxActiveJobs."
    return None


def _afterwards(turn: BatchTurn) -> list[str]:
    record, remarks = turn.record, []
    if turn.obstacle:
        remarks.append(f"The last edit is not acted on: {printable(turn.obstacle, 600)}.")
    if record.tasks and record.tasks.unsubmitted and not record.cancelled_at:
        remarks.append(f"{record.tasks.unsubmitted:,} are not submitted; change or remove spec.only to run them.")
    if left := unsettled(turn):
        remarks.append(f"Not settled: {left:,} of its jobs.")
    return remarks
