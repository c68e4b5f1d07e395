"""What each status write may and may not change, compared with the one before it."""

from simulation.timeline import require

_END_THE_JOB = ("failed", "refused", "give-up")


def true_conditions(status):
    return {condition["type"] for condition in status.get("conditions", ()) if condition["status"] == "True"}


def in_force(status):
    """The escalations that still wait for something, by id."""
    return {e["id"]: e for e in status.get("escalations", ()) if not (e.get("overtakenAt") or e.get("abandoned"))}


def new_escalations(job, status):
    return [escalation["id"] for escalation in status.get("escalations", ())[len(job.status.get("escalations", ())) :]]


def check_record(job, status, timeline):
    """Returns the conditions that hold."""
    before, true = job.status, true_conditions(status)
    require(status.get("message"), "P7", "status does not say what the job is doing")
    require(len(true & {"Ready", "Reconciling", "Stalled"}) == 1, "P7", f"kstatus cannot read {sorted(true)}")
    if "outcome" in before:
        require(status.get("outcome") == before["outcome"], "P4", "the outcome has changed")
    if "folded" in status:
        timeline.coverage["record", "folded"] += 1
    _check_answers(before, status, timeline)
    _check_escalations(job, status, timeline)
    return true


def check_checkpoint_warning(job, status, volume, timeline):
    """A job that calls the helper does so as it starts, so here no warning ever has to be taken back."""
    if warning := status.get("checkpointWarning"):
        require(volume and volume.ignored, "P7", "a job that calls the checkpoint helper is warned that it does not")
        timeline.coverage["checkpoint", "warned-at-success" if "would have" in warning else "warned-at-rerun"] += 1
    else:
        require("checkpointWarning" not in job.status, "P7", "the warning of an unused checkpoint was lost")


def _check_answers(before, status, timeline):
    old, new = ([(a["id"], a["result"]) for a in record.get("answers", ())] for record in (before, status))
    require(new[: len(old)] == old and len(dict(new)) == len(new), "P9", "an answer was lost, or taken twice")
    for answer in status.get("answers", ())[len(old) :]:
        timeline.coverage[answer["result"], answer["action"]] += 1


def _check_escalations(job, status, timeline):
    before = job.status
    old, new = ([(e["id"], e["committedAt"]) for e in record.get("escalations", ())] for record in (before, status))
    require(new[: len(old)] == old and len(dict(new)) == len(new), "P6", f"an escalation was lost or doubled: {new}")
    committed = new_escalations(job, status)
    for escalation_id in committed:
        timeline.note("record", job.ref.name, "escalates", escalation_id)
        timeline.coverage["escalation", escalation_id.partition(":")[0]] += 1

    outcome = status.get("outcome", {}) if "outcome" not in before else {}
    final = [escalation_id for escalation_id in committed if escalation_id.startswith(_END_THE_JOB)]
    # Abandoning all-unknown is the one failure that a person already knows of.
    abandoned = any(e.get("abandoned") and e["id"].startswith("all-unknown") for e in status.get("escalations", ()))
    expected = outcome.get("result") == "failed" and not abandoned
    require(len(final) == expected, "P6", f"the outcome {outcome} was written with the escalations {final}")
    if "says to escalate" in outcome.get("detail", ""):
        timeline.coverage["action", "escalate"] += 1

    for escalation in status.get("escalations", ()):
        told = "deliveredAt" not in escalation or escalation["id"] in job.deliveries
        require(told, "P7", f"{escalation['id']} is marked as delivered, and was not")
