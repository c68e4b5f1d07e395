"""`after` across jobs and batches, and `ttlAfterFinished`, on a real cluster."""

from datetime import UTC, datetime

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, sh, unique
from harness.waiting import until


def is_deleted(subject):
    until(lambda: subject.kube.get(subject.path) is None, f"{subject.name} to be deleted", timeout=90)


def test_a_pipeline_runs_in_turn_and_each_step_is_deleted_once_nothing_needs_it(space):
    first, name = unique("prepare"), unique("hp")
    last = space.run(sh("true"), after=[name], planOnly=True)
    batch = Batch(space, {"after": [first]}, name, sweep=sweep(2), ttlAfterFinished="0s")
    assert batch.says(f"{first}, which does not exist yet")["phase"] == "Waiting"
    assert batch.jobs() == {}

    prepare = space.run(sh("true"), first, ttlAfterFinished="0s")

    assert batch.says(f"still needed by job {last.name}")["phase"] == "Succeeded"
    is_deleted(prepare)
    assert (prepare.runs(), batch.runs(), last.runs()) == ([(1_000_000, 0)], {0: 1, 1: 1}, [])
    last.patch(planOnly=None)
    assert last.ends("none")["dependencies"] == [{"name": name, "batchUid": batch.uid, "succeeded": True}]
    is_deleted(batch)
    until(lambda: not batch.jobs() and not prepare.pods(), "what they owned to be deleted")


def test_a_prefix_settles_a_clash_and_a_cancelled_batch_fails_what_follows_it(space):
    batch = Batch(space, sweep=sweep(1), planOnly=True)
    space.run(["true"], batch.name, planOnly=True).reaches("Planned")
    follower = Batch(space, {"after": [batch.name]}, sweep=sweep(100), ttlAfterFinished=0)
    follower.says(f"is bound to the job; write dj/{batch.name} or dbatch/{batch.name}")
    follower.patch(template={"after": [f"dbatch/{batch.name}"]})
    follower.says(f"to succeed: batch {batch.name}.")

    batch.patch(cancel=True)

    escalation = follower.escalation("failed:launch-failed")
    assert escalation["detail"].startswith(f"Batch {batch.name}, which this one runs after, was cancelled.")
    assert (follower.says("escalation failed:launch-failed is open")["phase"], follower.jobs()) == ("Failed", {})
    follower.follow(escalation["detail"])
    is_deleted(follower)


def test_a_ttl_added_to_a_running_job_is_kept_to_by_the_next_operator(own_space, operator):
    operator.start()
    job = own_space.run(sh(AWAIT_GO))
    job.has_run(1)
    job.patch(ttlAfterFinished="1h")
    job.go()
    assert "It will be deleted at" in job.ends("none")["message"]
    operator.kill()

    job.patch(ttlAfterFinished="8s")
    finished = datetime.fromisoformat(job.status["outcome"]["at"])
    operator.start()

    is_deleted(job)
    assert (datetime.now(UTC) - finished).total_seconds() >= 8
