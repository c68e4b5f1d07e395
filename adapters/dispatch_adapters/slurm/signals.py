"""Reads a Slurm job's state and notes as an object of the port. FINAL follows JOB STATE CODES in `man squeue`."""

from dataclasses import replace
from datetime import datetime, timedelta

from dispatch_adapters.slurm.names import rank_of
from dispatch_adapters.slurm.notes import Note, Notes
from dispatch_adapters.slurm.queries import Row
from dispatch_operator.api.sbatch import expand_hostlist
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.port import End, Object

FORGOTTEN = "(forgotten)"
"""Our own state for a job that Slurm no longer has."""
# Any other state counts as alive, so that a new state in a later release of Slurm cannot end a job.
FINAL: dict[str, Cause | None] = {
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node-lost",
    "OUT_OF_MEMORY": "out-of-memory",
    "TIMEOUT": "time-limit",
    "BOOT_FAIL": "launch-failed",
    "DEADLINE": "no-capacity",
    "CANCELLED": "unknown",
    # These give no cause. The job script's `end` note does.
    "COMPLETED": None,
    "FAILED": None,
    FORGOTTEN: None,
}
_HELD_STATES = ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_HELD_REASON_WORDS = ("held", "jobhold")
_DETAILS: dict[Cause, str] = {
    "none": "",
    "preempted": "Slurm preempted it",
    "node-lost": "one of its nodes failed or stopped answering",
    "out-of-memory": "it was killed for using too much memory",
    "time-limit": "it reached its time limit in Slurm",
    "non-zero-exit": "it exited with code {code}",
    "launch-failed": "its command could not be started",
    "no-capacity": "it could not start before its deadline",
    "requeued": "Slurm, or a person, put it back in the queue",
    "unknown": "it was cancelled or signalled in Slurm",
}
# With an exit code, these causes mean that the command ended by itself, with work left to do.
_UNFINISHED: dict[Cause, str] = {
    "time-limit": (
        "it exited with code {code} after the warning that its time limit is near. A job that goes on to finish after "
        "the warning says so by removing the file $DISPATCH_UNFINISHED"
    ),
    "requeued": (
        "it asked to be requeued and exited with code {code}, but Slurm requeues a job only if it enforces one of the "
        "job's requeue rules"
    ),
}
_SCRIPT_NOT_STARTED = "its script did not start ({reason}); check that every node can write to the backend's directory"


def as_object(row: Row, notes: Notes, listed_at: datetime) -> Object:
    assert row.tag is not None, "only our own jobs have notes"
    run, alive = current_run(row, notes), row.state not in FINAL
    opened, start = notes.get("opened"), notes.get("start", run)
    helper = notes.get("helper", run)
    placed = alive and not row.waiting
    # After the hold is lifted, the job script still waits for the `opened` note before it starts the ranks.
    running = placed and opened and row.state not in ("CONFIGURING", "COMPLETING")
    return Object(
        name=row.id,
        uid=row.id,
        submission=row.tag.submission,
        attempt=row.tag.attempt,
        rank=rank_of(row.id),
        gated=alive and not opened,
        held_by=_holder(row, opened, listed_at) if row.waiting else None,
        waiting=f"Slurm says {row.reason}" if row.waiting and opened and row.reason != "None" else None,
        nodes=expand_hostlist(start.words[0] if start and start.words else row.nodes),
        placed_at=row.started_at if placed and run == row.restarts else None,
        started_at=row.started_at if running else start.at if start else None,
        end=None if alive else _end(row, notes, run),
        reruns=tuple(_rerun(notes.get("start", earlier), notes.get("end", earlier)) for earlier in range(run)),
        alive=alive,
        stopping=row.state == "COMPLETING" and notes.get("stopped") is not None,
        suspended=row.state in ("SUSPENDED", "STOPPED"),
        suspended_for=row.idle + row.stopped if placed else timedelta(),
        helper_called=None if helper is None else "unused" not in helper.words,
    )


def current_run(row: Row, notes: Notes) -> int:
    """A requeued run stays current until its nodes have finished it, because only then is its cause in the log."""
    if row.state == "COMPLETING" and row.restarts and not notes.get("requeued", row.restarts - 1):
        return row.restarts - 1
    return row.restarts


def _holder(row: Row, opened: Note | None, listed_at: datetime) -> str | None:
    if row.reason == "JobHeldAdmin":
        return "a Slurm administrator (JobHeldAdmin)"
    if row.reason == "JobHeldUser":
        # This is still our own hold, unless the listing was taken after we released the job.
        return "someone's hold (JobHeldUser)" if opened and opened.at and opened.at < listed_at else None
    if row.state in _HELD_STATES or any(word in row.reason.lower() for word in _HELD_REASON_WORDS):
        return f"Slurm ({row.reason})"
    return None


def _rerun(start: Note | None, note: Note | None) -> End:
    end = _noted_end(note)
    # The job script of an earlier release notes a success if the command requeues the job and exits at once.
    end = end if end and end.cause != "none" else End("requeued", end.at if end else None, _DETAILS["requeued"])
    return replace(end, started_at=start.at if start else None)


def _was_in_grace_time(row: Row, end: Note | None) -> bool:
    """PreemptTime also stays set on a job that was suspended and went on.

    The job script tells the two apart, unless squeue did not answer it or it is of an earlier release.
    """
    if not row.preempted or (end and "checks-grace" in end.words):
        return False
    return not (row.started_at and row.ended_at and row.used is not None and row.started_at + row.used < row.ended_at)


def _end(row: Row, notes: Notes, run: int) -> End:
    noted = _noted_end(notes.get("end", run))
    cause = "preempted" if _was_in_grace_time(row, notes.get("end", run)) else FINAL[row.state]
    if noted and (cause in (None, noted.cause) or (cause == "unknown" and noted.cause != "none")):
        return replace(noted, at=row.ended_at or noted.at)
    if cause:
        return End(cause, row.ended_at, _DETAILS[cause])
    if row.state == "COMPLETED":
        return End("none", row.ended_at, exit_code=0)
    if row.state == FORGOTTEN:
        return End("unknown", detail="it left Slurm's queue without having started")
    if not notes.get("start", run):
        return End("launch-failed", row.ended_at, _SCRIPT_NOT_STARTED.format(reason=row.reason))
    detail = f"its script ended with {row.exit_code} before it could note why ({row.reason})"
    return End("unknown", row.ended_at, detail)


def _noted_end(note: Note | None) -> End | None:
    if note is None:
        return None
    word, code, rank, nodes = (*note.words, "-", "-", "-", "-")[:4]
    cause: Cause = next((known for known in _DETAILS if known == word), "unknown")
    return End(
        cause,
        note.at,
        (_DETAILS | _UNFINISHED if code.isdecimal() else _DETAILS)[cause].format(code=code),
        exit_code=int(code) if code.isdecimal() else None,
        rank=int(rank) if rank.isdecimal() else None,
        node=None if nodes == "-" else next(iter(expand_hostlist(nodes)), None),
    )
