"""Moves to fallbacks: in order, to the right backend, and with what is left behind accounted for."""

from datetime import datetime, timedelta

from simulation.rules import is_fenced
from simulation.timeline import NEVER, SLACK, require

# How long a backend may fail to answer before a job goes on without it, and how often it is asked after that.
PATIENCE = timedelta(seconds=30)


def check_moves(write):
    """Status names each place that the job was sent to, and calls none clear while something runs there."""
    job, status, moves = write.job, write.status, write.status.get("moves", ())
    firsts = {intent.destination: intent.place[0] for intent in reversed(job.intents.values())}
    made = [(there.fallback, firsts[there]) for there in job.visited[1:]]
    require([(move["fallback"], move["submission"]) for move in moves] == made, "P9", f"the moves were {made}")
    require(status.get("backend") == (job.destination.spec["backend"] if made else None), "P7", "the backend is wrong")
    for submission in status.get("submissions", ()):
        there = job.intents[submission["number"], submission["attempts"][-1]["number"]].destination
        require(submission.get("fallback") == there.fallback, "P9", f"a submission is not put at {there.fallback}")
    cleared_before = {move["fallback"] for move in job.status.get("moves", ()) if move.get("cleared")}
    for move, there in zip(moves, job.visited, strict=False):
        if move.get("cleared") and move["fallback"] not in cleared_before:
            require(not there.running(), "P7", f"what runs before {move['fallback']} is called cleared")


def check_earlier_backends(write):
    """For a rerun. What cannot be asked about may still run, and only an isolated checkpoint makes that harmless."""
    job = write.job
    for there in job.visited:
        if there.backend not in write.reconcile.answered and there.has_live_execution():
            require(is_fenced(job.spec), "P2", f"the job runs again, and {there.backend} cannot say what runs there")
            write.coverage["left-behind", "passed-over"] += 1


def goes_on_without(write, destination):
    """Whether the job may go to `destination` with no word from the backend that it is on."""
    job, trouble = write.job, write.status.get("trouble")
    waited = trouble and datetime.fromisoformat(trouble["since"]) + PATIENCE <= write.now
    unanswered = job.destination.backend in write.reconcile.unanswered
    return bool(leaves(job, destination) and unanswered and waited)


def leaves(job, destination):
    return destination.spec["backend"] != job.destination.spec["backend"]


def check_not_held_up(job, since, timeline):
    """A backend that the job needs has been down since then, and calls have failed."""
    recovery = job.status.get("recovery", {})
    if "fallback" not in recovery or not leaves(job, job.following):
        return
    if not (is_fenced(job.spec) or _all_seen_to_end(job.status)):
        timeline.coverage["left-behind", "waited-for"] += 1
    else:
        due = max(since + PATIENCE, datetime.fromisoformat(recovery["notBefore"]), job.chosen[-1].recovery_decided)
        require(timeline.now() <= due + SLACK, "P11", f"{job.ref.name} waits for the backend that it leaves")


def expect_leftovers_stopped(world, job, there):
    """The job has just left `there`."""

    def left_running():
        return any(process.rank.told_to_stop == NEVER for process in there.running())

    def watch():
        if job.exists and job.understood and left_running():
            left = world.undisturbed_from(job, moved, anywhere=True) + PATIENCE + SLACK - world.timeline.now()
            require(left.total_seconds() > 0, "P11", f"what {job.ref.name} left on {there.backend} was not stopped")
            world.timeline.after(left.total_seconds(), watch)

    moved = world.timeline.now()
    watch()


def _all_seen_to_end(status):
    attempts = (attempt for submission in status["submissions"] for attempt in submission["attempts"])
    unended = any(attempt["state"] == "Chosen" and not attempt.get("cleared") for attempt in attempts)
    return not (unended or status.get("folded", {}).get("unstopped"))
