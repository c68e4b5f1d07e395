"""P7 and P11, judged when nothing is left to happen: whatever is not settled now will wait for ever."""

from simulation.checks.expiry import check_kept
from simulation.checks.record import in_force, true_conditions
from simulation.checks.recovery import check_nothing_is_owed
from simulation.later_release import check_person_is_called
from simulation.runs import last_executions
from simulation.timeline import require


def check_rest(world):
    for job in world.server.jobs_by_uid.values():
        processes = [process for process in world.processes(job) if process.present]
        if job.exists:
            _check_job(world, job, processes)
            check_kept(world, job)
        if not job.exists or "outcome" in job.status:
            kept = [process.state.name for process in processes if process.state.retained]
            require(not kept, "P7", f"{kept} are retained for a job that is over")


def _check_job(world, job, processes):
    status, name, waiting = job.status, job.ref.name, in_force(job.status)
    subject = job.stored.subject
    require(status["observedGeneration"] == subject.generation, "P7", f"the last edit of {name} was never seen")
    recorded = {answer["id"] for answer in status.get("answers", ())}
    # The other answers wait until the record can be read, and so does the notice of a hold.
    due = [answer for answer in subject.answers if not job.unreadable or answer.action in ("ack", "give-up")]
    require(all(answer.id in recorded for answer in due), "P7", f"an answer to {name} was never recorded")
    require("trouble" not in status, "P7", f"{name} says that calls fail, and they work")
    check_person_is_called(job, status)
    for key in [*waiting, *([status["hold"]["instance"]] if "hold" in status and not job.unreadable else [])]:
        require(key in job.events, "P7", f"{key} has no Event")
        due_delivery = world.has_delivery_target and "ackedAt" not in waiting.get(key, ())
        require(key in job.deliveries or not due_delivery, "P7", f"{key} was never delivered")
    unanswered = any("ackedAt" not in escalation for escalation in waiting.values())
    require(("Escalated" in true_conditions(status)) == unanswered, "P7", f"Escalated is wrong for {list(waiting)}")

    if "submissions" in status and not job.unreadable:
        known = {escalation["id"] for escalation in status.get("escalations", ())}
        for entry in (entry for there in job.visited for entry in there.scheduler.memory.entries.values()):
            if entry.request is None and entry.job.key == job.ref.key:
                told = known & {f"foreign:{entry.state.name}", "foreign:others"}
                require(told, "P7", f"nobody was told of {entry.state.name}")
        for process in (process for process in processes if process.run.destination is not job.destination):
            left = process.state.alive and not process.state.stopping
            require(not left, "P11", f"{process.state.name} was left behind, and never stopped")
        for process in processes if len(kept := last_executions(job)) == 3 else ():
            old = process.state.deletable and process.run.key < kept[0].key
            require(not old, "P11", f"{process.state.name} has ended and is old, and was never deleted")
    if "outcome" in status:
        _check_finished(job, processes, waiting)
    else:
        require(not job.cancelled, "P7", f"{name} was cancelled and has not ended")
        if job.understood:
            check_nothing_is_owed(job)
            told = _waits_for_a_person(world, job, processes, waiting)
            require(told, "P7", f"{name} waits in silence: {status['message']}")


def _check_finished(job, processes, waiting):
    alive = [process.state for process in processes if process.state.alive]
    require(all(state.stopping for state in alive), "P7", f"an object of finished {job.ref.name} was never stopped")
    if "Settled" in true_conditions(job.status):
        require(not alive, "P7", f"{job.ref.name} is Settled with an object alive")
        require(not job.stored.subject.protected, "P7", f"{job.ref.name} is Settled and keeps its finalizer")
        return
    expected = "unreadable-record" if job.unreadable else "cleanup-deadline"
    told = any(e["id"] == expected and "overtakenAt" not in e for e in job.status.get("escalations", ()))
    require(told, "P7", f"{job.ref.name} stays unsettled in silence: {job.status['message']}")
    blocked = any(key.startswith(("foreign", "all-unknown", "unmatched")) for key in waiting)
    require(alive or blocked, "P7", f"nothing keeps {job.ref.name} from settling: {job.status['message']}")


def _waits_for_a_person(world, job, processes, waiting):
    status = job.status
    if job.refused or job.spec.get("planOnly"):
        if job.refused and job.spec["command"]:
            world.timeline.coverage["move", "refused"] += 1
        return status["phase"] == ("Refused" if job.refused else "Planned")
    if "submissions" not in status:
        others = {name: world.server.jobs.get(name) for name in job.spec.get("after", ())}
        pending = [name for name, other in others.items() if other is None or "outcome" not in other.status]
        return any(name in status["message"] for name in pending)
    if "hold" in status:
        return f"overdue:{status['hold']['instance']}" in waiting
    if job.chosen and not job.chosen[-1].recorded_end:
        held = [p.state.name for p in processes if p.state.held_by and p.uid in job.chosen[-1].chosen_uids]
        return held and all(f"admin-held:{name}" in waiting or "admin-held:others" in waiting for name in held)
    return any(key.startswith(("all-unknown", "unmatched")) for key in waiting)
