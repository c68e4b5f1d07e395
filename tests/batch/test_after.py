"""`after` across jobs and batches, on the real stores and caches."""

import pytest

from batch.pipeline import ack, add_batch, add_job, batch, change, end_job, job, look_without_news, run_batches_only
from batch.server import BATCHES, JOBS
from batch.world import World, started
from dispatch_operator.core.batch.escalations import answer_to_batch
from dispatch_operator.core.batch.prerequisites import may_change_outcome


def test_prepare_sweep_and_aggregate_run_in_turn():
    world = add_job(add_batch(add_job(World(), "sum", after=["b"]), "b", after=["prepare"]), "prepare").settle()
    assert (world.record.phase, world.record.message) == ("Waiting", "Waiting for these jobs to succeed: prepare.")
    assert job(world, "sum")["message"] == "Waiting for these to succeed: batch b."
    assert (sorted(world.jobs), world.running) == (["prepare", "sum"], ["prepare"])

    assert end_job(world, "prepare").running == ["b-0", "b-1"]
    assert world.end("b-0").running == ["b-1"]
    assert world.end("b-1").running == ["sum"]
    uid = world.server.objects[BATCHES]["b"]["metadata"]["uid"]
    assert job(world, "sum")["dependencies"] == [{"name": "b", "batchUid": uid, "succeeded": True}]


def test_a_batch_runs_after_a_batch():
    world = add_batch(add_batch(World(), "second", 1, after=["dbatch/b"]).settle(), "b", 1)
    assert batch(world, "second")["message"] == "Waiting for these to succeed: batch b, which does not exist yet."

    assert world.settle().end("b-0").running == ["second-0"]


@pytest.mark.parametrize(
    ("fate", "words"),
    [
        (lambda world: world.finish(failing=[1]), "failed"),
        (lambda world: world.edit(cancel=True), "was cancelled"),
        (lambda world: world.server.delete(BATCHES, "b"), "was deleted before it succeeded"),
        (lambda world: world.server.delete(BATCHES, "b") and add_job(world, "b"), "was deleted before it succeeded"),
    ],
)
def test_a_job_fails_without_running_when_its_batch_cannot_succeed(fate, words):
    world = add_job(started(2), "sum", after=["b"]).settle()

    fate(world)

    status = job(world.settle(), "sum")
    assert status["outcome"]["detail"] == f"Batch b, which this one runs after, {words}. Nothing was run."
    assert (status["outcome"]["cause"], "submissions" in status) == ("launch-failed", False)


def test_a_batch_whose_prerequisite_fails_calls_once_and_fails_its_own_dependents():
    world = add_job(add_batch(add_job(World(), "prepare"), "b", 1000, after=["prepare"]), "sum", after=["b"]).settle()

    end_job(world, "prepare", "non-zero-exit")

    assert world.record.message == "Job prepare, which this one runs after, failed. Nothing was run."
    assert (world.record.phase, world.calling) == ("Failed", ["failed:launch-failed"])
    assert (sorted(world.jobs), job(world, "sum")["phase"]) == (["prepare", "sum"], "Failed")
    assert answer_to_batch("failed:launch-failed") == "ack"
    assert ack(world, BATCHES, "b", "failed:launch-failed").calling == []
    assert world.edit(tolerate="100%").record.phase == "Failed"


def test_later_jobs_of_a_batch_do_not_wait_for_another_job_of_the_same_name():
    world = end_job(add_batch(add_job(World(), "prepare"), "b", 3, ["prepare"], maxActiveJobs=1).settle(), "prepare")

    add_job(world.delete("prepare"), "prepare", planOnly=True).settle()

    assert world.finish().counts == {"succeeded": 3}


def test_the_jobs_of_a_batch_that_an_earlier_release_started_still_do_the_waiting():
    world = add_batch(add_job(World(), "prepare"), "b", 2, ["prepare"]).settle()
    stored = world.server.objects[BATCHES]["b"]
    begun = {"startedAt": "2000-01-01T00:00:00Z", "passNumber": 1, "selections": [{"nextGroup": 0}]}
    begun["specHash"] = world.batch_process._reconciler._store.cached(("team", "b")).subject.spec_hash
    status = {key: value for key, value in stored["status"].items() if key != "dependencies"} | begun
    world.server.handle("PUT", "/namespaces/team/dispatchbatches/b/status", stored | {"status": status})

    assert (world.settle().running, job(world, "b-0")["phase"]) == (["prepare"], "Waiting")
    assert end_job(world, "prepare").finish().counts == {"succeeded": 2}


def test_a_bare_name_that_is_both_means_the_job_and_says_so():
    world = add_job(add_job(started(1), "b"), "sum", after=["b"]).settle()
    warning = "Warning: b in after is both a job and a batch, and is bound to the job; write dj/b or dbatch/b."
    assert job(world, "sum")["message"] == f"Waiting for these jobs to succeed: b. {warning}"

    assert world.end("b-0").running == ["b"]
    assert end_job(world, "b").running == ["sum"]
    assert (job(world, "sum")["message"].endswith(warning), world.events("AmbiguousAfter")) == (True, [warning])


def test_a_prefix_settles_a_clash():
    world = add_job(add_job(started(1), "b"), "sum", after=["b"])
    add_job(world, "other", after=["dj/b"]).settle()

    change(world, JOBS, "sum", after=["dbatch/b"]).settle().end("b-0")

    assert world.running == ["b", "sum"]
    assert [name for name in ("sum", "other") if "Warning" in job(world, name)["message"]] == []


def test_a_name_stays_bound_to_its_batch_when_a_job_of_that_name_appears():
    world = add_job(started(1), "sum", after=["b"]).settle()

    end_job(add_job(world, "b").settle(), "b")

    assert (world.running, "is bound to the batch" in job(world, "sum")["message"]) == (["b-0"], True)


def test_a_job_that_the_cache_lacks_still_comes_before_its_namesake():
    world = add_job(started(1).finish(), "sum", after=["b"])
    world.job_process.catch_up()

    look_without_news(add_job(world, "b"), "sum")

    assert job(world, "sum")["dependencies"][0]["uid"] == world.jobs["b"]["metadata"]["uid"]


@pytest.mark.parametrize("recorded", [False, True], ids=["edit not yet seen", "cache behind"])
@pytest.mark.parametrize(
    ("first", "edit"),
    [({"only": "0"}, {"only": None}), ({}, {"answers": [{"id": "again", "action": "retry-failed"}]})],
    ids=["succeeded", "failed"],
)
def test_an_outcome_that_is_reopened_neither_starts_nor_fails_a_dependent(first, edit, recorded):
    world = add_job(started(2, **first).finish(failing=[1]), "sum", after=["b"])
    world.job_process.catch_up()
    change(world, BATCHES, "b", **edit)

    look_without_news(run_batches_only(world) if recorded else world, "sum")

    assert job(world, "sum")["phase"] == "Waiting"
    assert world.settle().end().running == ["sum"]


def test_a_batch_that_is_still_looking_for_newly_selected_tasks_has_no_outcome_to_go_by():
    status = started(2, only="0").finish().status
    searching = status | {"selections": [*status["selections"], {"only": "1", "nextGroup": 1}]}

    assert (may_change_outcome(status, 1), may_change_outcome(searching, 1)) == (False, True)


def test_a_success_is_taken_back_if_the_batch_is_reopened_before_the_dependent_starts():
    world = add_job(add_job(started(2, only="0").finish(), "slow"), "sum", after=["b", "slow"]).settle()

    assert end_job(world.edit(only=None), "slow").running == ["b-1"]
    assert world.end().running == ["sum"]


def test_a_recorded_success_outlives_its_batch():
    world = add_job(add_job(started(1).finish(), "slow"), "sum", after=["b", "slow"]).settle()

    world.server.delete(BATCHES, "b")

    assert end_job(world.settle(), "slow").running == ["sum"]


@pytest.mark.parametrize("fields", [{"only": "0"}, {"tolerate": 1}])
def test_a_batch_that_succeeds_with_tasks_left_out_or_tolerated_counts(fields):
    assert add_job(started(2, **fields).finish(failing=[1]), "sum", after=["b"]).settle().running == ["sum"]


@pytest.mark.parametrize("entry", ["b", "dbatch/b"])
def test_a_batch_after_itself_is_refused(entry):
    message = add_batch(World(), "b", after=[entry]).settle().record.refusal.message

    assert message.startswith("spec.template.after: dbatch/b -> dbatch/b is a cycle")


def test_a_batch_may_run_after_a_job_of_its_own_name():
    world = add_job(add_batch(World(), "b", 1, after=["b"]).settle(), "b").settle()

    assert world.record.message == "Waiting for these jobs to succeed: b."
    assert end_job(world, "b").running == ["b-0"]


def test_a_cycle_through_a_batch_is_refused_until_a_link_is_removed():
    world = add_batch(add_job(World(), "j", after=["b"]).settle(), "b", 1, after=["j"]).settle()
    assert job(world, "j")["message"].startswith("spec.after: j -> dbatch/b -> j is a cycle")
    assert world.record.message.startswith("spec.template.after: dbatch/b -> j -> dbatch/b is a cycle")

    assert change(world, JOBS, "j", after=None).settle().record.phase == "Waiting"


@pytest.mark.parametrize("entry", ["batch/b", "other-team/b", "dbatch/dj/b", "/b"])
def test_another_prefix_is_refused_with_the_right_ones(entry):
    message = job(add_job(World(), "j", after=[entry]).settle(), "j")["message"]

    assert message.startswith(f"spec.after[0]: {entry!r} must be NAME, dj/NAME or dbatch/NAME")
