"""`ttlAfterFinished`: nothing that is needed is ever deleted, and nothing else outstays its time."""

from datetime import datetime

from dispatch_operator.api.units import span
from simulation.checks.record import in_force, true_conditions
from simulation.timeline import require


def check_expiry(world, job):
    """The operator is about to delete the job."""
    name, status, ttl, coverage = job.ref.name, job.status, job.stored.subject.ttl, world.timeline.coverage
    require(ttl and "Settled" in true_conditions(status), "P9", f"{name} was deleted unasked, or before it had settled")
    due = datetime.fromisoformat(status["outcome"]["at"]) + span(ttl)
    require(world.timeline.now() >= due, "P9", f"{name} was deleted before {due}")
    require(not _open(job), "P7", f"{name} was deleted with {_open(job)} open")
    ids = {escalation["id"] for escalation in status.get("escalations", ())}
    require(ids <= job.events, "P7", f"{name} was deleted before its Events were stored")
    require(not _needed_by(world, job), "P9", f"{name} was deleted while {_needed_by(world, job)} needed it")
    coverage["expiry", "deleted-after-ack" if ids else "deleted"] += 1
    if any(name in other.spec.get("after", ()) for other in world.server.jobs.values()):
        coverage["expiry", "deleted-after-its-dependent"] += 1


def check_kept(world, job):
    """At rest, a settled job that is still there has a reason to be, and says so."""
    if job.stored.subject.ttl and "Settled" in true_conditions(job.status) and not job.unreadable:
        reasons = [*_open(job), *_needed_by(world, job)]
        said = any(reason in job.status.get("expiry", {}).get("postponedBy", "") for reason in reasons)
        require(said, "P7", f"{job.ref.name} is kept past its time: {job.status['message']}")
        world.timeline.coverage["expiry", "kept-for-an-escalation" if _open(job) else "kept-for-a-dependent"] += 1


def _open(job):
    return [key for key, escalation in in_force(job.status).items() if "ackedAt" not in escalation]


def _needed_by(world, job):
    def needs(other):
        if job.ref.name not in other.spec.get("after", ()) or other.status.keys() & {"submissions", "outcome"}:
            return False
        recorded = next((one for one in other.status.get("dependencies", ()) if one["name"] == job.ref.name), {})
        return not recorded.get("succeeded") and recorded.get("uid", job.ref.uid) == job.ref.uid

    return [other.ref.name for other in world.server.jobs.values() if needs(other)]
