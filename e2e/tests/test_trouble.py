"""Requests that a real admission policy keeps denying."""

from collections import Counter

from dispatch_operator.api.names import BATCH_LABEL, JOB_LABEL
from harness.batches import Batch, sweep
from harness.jobs import holds, sh, unique
from harness.policy import WORDS, denying
from harness.waiting import until


def denying_updates(space, path, manifest, labels):
    """Denies updates of the objects under `path` with these labels. `manifest` is one to try the policy on."""
    name = unique("probe")
    space.kube.call("POST", path, manifest | {"metadata": {"name": name, "labels": labels}})

    def probe():
        return space.kube.request("PATCH", f"{path}/{name}", {"metadata": {"annotations": {"a": "b"}}}, dryRun="All")

    return denying(space.kube, "UPDATE", path.rpartition("/")[2], labels, probe)


def denying_a_batchs_patches(space, batch_name):
    return denying_updates(space, space.jobs, space.manifest(["true"], planOnly=True), {BATCH_LABEL: batch_name})


def test_q2_a_batch_whose_job_cannot_be_opened_says_why_calls_a_person_and_goes_on_once_it_can(space):
    name = unique("batch")
    with denying_a_batchs_patches(space, name):
        batch = Batch(space, {"unresolvedAge": "3s"}, name, sweep=sweep(2))

        batch.says(WORDS)
        assert WORDS in batch.escalation("unreachable:0")["detail"]
        assert (holds(batch.status, "Escalated"), batch.runs()) == (True, Counter())

    status = batch.ends("none")
    assert (holds(status, "Escalated"), batch.runs()) == (False, Counter([0, 1]))


def test_a_job_whose_pod_cannot_be_opened_says_why_calls_a_person_and_goes_on_once_it_can(space):
    name = unique("job")
    pod = {"spec": {"containers": [{"name": "c", "image": "i"}], "schedulingGates": [{"name": "example.com/never"}]}}
    with denying_updates(space, f"{space.core}/pods", pod, {JOB_LABEL: name}):
        job = space.run(sh("true"), name, unresolvedAge="3s")

        job.says(WORDS)
        assert WORDS in job.escalation("unreachable:1")["detail"]

    status = job.reaches("Succeeded")
    assert (len(status["executions"]), job.runs()) == (1, [(1_000_000, 0)])
    job.until(lambda status: "overtakenAt" in job.escalation("unreachable:1"), "the escalation to be overtaken")


def test_q4_a_batch_made_again_is_planned_although_its_old_job_cannot_be_released(space):
    old = Batch(space, sweep=sweep(1, "sleep 1000"))
    until(old.runs, "the old task to run")
    with denying_a_batchs_patches(space, old.name):
        old.delete()
        until(lambda: not space.kube.get(old.path), "the old batch to go")

        new = Batch(space, {"submit": {"firstWait": "1s", "factor": 1, "maxRetries": 1000}}, old.name, sweep=sweep(1))

        assert new.says("already exists")["plan"]["tasks"] == 1

    new.ends("none")
