"""What a batch gets from sharing the job's reconciler: trouble is reported, and a later release's record is safe."""

import copy

import pytest

from batch.server import BATCHES, JOBS
from batch.world import NAME, World, started, sweep
from dispatch_operator.kube.api import ApiError


class Policed(World):
    """An admission policy denies the batch's patches to the jobs with these UIDs, or to all."""

    denied = ()
    denials = 0

    def wire(self, method, path, body):
        if method == "PATCH" and (self.denied == "all" or body["metadata"].get("uid") in self.denied):
            self.denials += 1
            raise ApiError(403, "denied by the policy")
        return super().wire(method, path, body)


def rewrite(world, kind, name, change):
    stored = world.server.objects[kind][name]
    status = copy.deepcopy(stored["status"])
    change(status)
    world.server.handle("PUT", f"/namespaces/team/{kind}/{name}/status", stored | {"status": status})
    return world.settle()


def calling(world):
    return [e["id"] for e in world.status.get("escalations", ()) if "overtakenAt" not in e]


def test_q2_a_denied_opening_shows_its_reason_at_once_then_calls_a_person_and_goes_on_when_allowed():
    world = Policed()
    world.denied = "all"
    assert "denied by the policy" in world.apply(sweep(2)).wait("2s").record.message
    assert (world.wait("9m").calling, world.wait("2m").calling) == ([], ["unreachable:0"])
    assert (world.alerts, world.denials < 70) == (["unreachable:0"], True)

    world.denied = ()

    assert (world.wait("15s").finish().record.phase, world.calling) == ("Succeeded", [])


def test_a_denied_cancel_calls_a_person_too():
    world = Policed().apply(sweep(2))
    world.denied = "all"
    assert world.edit(cancel=True).wait("11m").calling == ["unreachable:jobs"]


def test_q4_a_batch_made_again_is_planned_although_its_old_job_cannot_be_released():
    world = Policed().apply(sweep(1))
    world.denied = [world.jobs["b-0"]["metadata"]["uid"]]
    world.server.delete(BATCHES, NAME)
    world.delete("b-0").apply(sweep(1, template={"submit": {"factor": 1}}))
    assert (world.record.plan.tasks, "b-0 already exists" in world.record.message) == (1, True)

    world.denied = ()

    assert world.wait("30s").finish().record.phase == "Succeeded"


def test_a_refused_job_that_was_acknowledged_by_hand_does_not_block_a_resume():
    world = started(1, replies=["fatal"])
    world.server.patch(JOBS, "b-0", {"spec": {"answers": [{"id": "a", "action": "ack", "target": "refused:1"}]}})
    assert world.settle().answer("resume").finish().record.phase == "Succeeded"


def test_unknown_fields_outside_the_plan_are_kept_and_change_nothing():
    def add(status):
        for part in (status, status["tasks"], status["selections"][0]):
            part["addedLater"] = 1

    status = rewrite(started(3, maxActiveJobs=1), BATCHES, NAME, add).finish().status

    assert status["phase"] == "Succeeded"
    assert [part["addedLater"] for part in (status, status["tasks"], status["selections"][0])] == [1, 1, 1]


def test_with_an_unknown_field_in_its_plan_a_batch_counts_what_runs_and_submits_no_more():
    world = rewrite(started(3, maxActiveJobs=1), BATCHES, NAME, lambda status: status["plan"].update(addedLater=1))

    world.finish().wait("1h")

    assert (world.record.phase, world.counts) == ("Held", {"succeeded": 1, "unsubmitted": 2})
    assert (world.calling, "status.plan.addedLater" in world.record.message) == (["unreadable-record"], True)
    rewrite(world, BATCHES, NAME, lambda status: status["plan"].pop("addedLater"))
    assert (world.finish().counts, world.calling) == ({"succeeded": 3}, [])


@pytest.mark.parametrize("fields", [{"addedLater": 1}, {"checkpoint": "later"}], ids=["field", "value"])
def test_whatever_is_not_understood_a_batch_can_be_cancelled(fields):
    world = rewrite(started(4, maxActiveJobs=2), BATCHES, NAME, lambda status: status["plan"].update(fields))
    assert (calling(world), len(world.running)) == (["unreadable-record"], 2)

    world.edit(cancel=True)

    assert (world.status["phase"], calling(world), world.running, len(world.created)) == ("Cancelled", [], [], 2)
    assert [c["status"] for c in world.status["conditions"] if c["type"] == "Settled"] == ["True"]
    assert not any(job["metadata"]["finalizers"] for job in world.jobs.values())
    assert fields.items() <= world.status["plan"].items()


def test_a_job_with_an_unreadable_record_calls_through_its_batch_and_is_not_taken_for_one_that_never_ran():
    world = rewrite(started(2), JOBS, "b-0", lambda status: status["executions"][0].update(epoch="later"))
    assert (world.calling, world.alerts) == (["jobs:unreadable-record"], ["jobs:unreadable-record"])

    world.edit(cancel=True)

    assert (world.record.is_true("Settled"), world.counts, sorted(world.jobs)) == (
        True,
        {"cancelled": 2},
        ["b-0", "b-1"],
    )


def test_a_batch_that_was_cancelled_while_unreadable_no_longer_asks_to_be_resumed():
    world = rewrite(started(2, replies=["fatal"]), BATCHES, NAME, lambda status: status["plan"].update(checkpoint="x"))
    world.edit(cancel=True)

    rewrite(world, BATCHES, NAME, lambda status: status["plan"].update(checkpoint="none"))

    assert (world.record.phase, world.record.stopped_by, world.calling) == ("Cancelled", None, [])
