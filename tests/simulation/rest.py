"""P7, judged when nothing is left to happen: whatever is not settled now will wait for ever."""

from simulation.record_checks import true_conditions
from simulation.timeline import require


def check_rest(world):
    for life in world.server.lives.values():
        processes = [p for p in world.scheduler.processes.values() if p.run.life is life and p.present]
        if life.exists:
            _check_job(world, life, processes)
        if not life.exists or "outcome" in life.status:
            kept = [process.state.name for process in processes if process.state.retained]
            require(not kept, "P7", f"{kept} are retained for a job that is over")


def standing(life):
    """The escalations that still wait for something, by id."""
    return {e["id"]: e for e in life.status.get("escalations", ()) if not (e.get("overtakenAt") or e.get("abandoned"))}


def _check_job(world, life, processes):
    status, name, calls = life.status, life.ref.name, standing(life)
    job = life.stored.subject
    require(status["observedGeneration"] == job.generation, "P7", f"the last edit of {name} was never seen")
    recorded = {answer["id"] for answer in status.get("answers", ())}
    require(all(answer.id in recorded for answer in job.answers), "P7", f"an answer to {name} was never recorded")
    for key in [*calls, *([status["hold"]["instance"]] if "hold" in status else [])]:
        require(key in life.events, "P7", f"{key} has no Event")
        require(key in life.deliveries or not world.has_delivery_target, "P7", f"{key} was never delivered")
    unanswered = any("ackedAt" not in escalation for escalation in calls.values())
    require(("Escalated" in true_conditions(status)) == unanswered, "P7", f"Escalated is wrong for {list(calls)}")

    if "submissions" in status:
        known = {escalation["id"] for escalation in status.get("escalations", ())}
        for entry in world.scheduler.memory.entries.values():
            if entry.request is None and entry.job.key == life.ref.key:
                told = known & {f"foreign:{entry.state.name}", "foreign:others"}
                require(told, "P7", f"nobody was told of {entry.state.name}")
    if "outcome" in status:
        _check_finished(life, processes, calls)
    else:
        require(not (job.cancel or job.deleting), "P7", f"{name} was cancelled and has not ended")
        require(
            _waits_for_a_person(world, life, processes, calls), "P7", f"{name} waits in silence: {status['message']}"
        )


def _check_finished(life, processes, calls):
    alive = [process.state for process in processes if process.state.alive]
    require(all(state.stopping for state in alive), "P7", f"an object of finished {life.ref.name} was never stopped")
    if "Settled" in true_conditions(life.status):
        require(not alive, "P7", f"{life.ref.name} is Settled with an object alive")
        require(not life.stored.subject.protected, "P7", f"{life.ref.name} is Settled and keeps its finalizer")
        return
    told = any(e["id"] == "cleanup-deadline" and "overtakenAt" not in e for e in life.status.get("escalations", ()))
    require(told, "P7", f"{life.ref.name} stays unsettled in silence: {life.status['message']}")
    blocked = any(key.startswith(("foreign", "all-unknown", "unmatched")) for key in calls)
    require(alive or blocked, "P7", f"nothing keeps {life.ref.name} from settling: {life.status['message']}")


def _waits_for_a_person(world, life, processes, calls):
    status = life.status
    if not life.spec["command"] or life.spec.get("planOnly"):
        return status["phase"] == ("Planned" if life.spec["command"] else "Refused")
    if "submissions" not in status:
        others = {name: world.server.jobs.get(name) for name in life.spec.get("after", ())}
        pending = [name for name, other in others.items() if other is None or "outcome" not in other.status]
        return any(name in status["message"] for name in pending)
    if "hold" in status:
        return f"overdue:{status['hold']['instance']}" in calls
    if life.chosen and not life.chosen[-1].recorded_end:
        held = [p.state.name for p in processes if p.state.held_by and p.uid in life.chosen[-1].chosen_uids]
        return held and all(f"admin-held:{name}" in calls or "admin-held:others" in calls for name in held)
    return any(key.startswith(("all-unknown", "unmatched")) for key in calls)
