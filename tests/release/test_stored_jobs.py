"""A job that a release left in any phase goes on to its end."""

import pytest

from release.stored import SNAPSHOTS, differences
from release.upgraded import Upgraded, holds

JOBS = [snapshot for snapshot in SNAPSHOTS if snapshot.resource["kind"] == "DispatchJob"]
FINISHED = [snapshot for snapshot in JOBS if "outcome" in snapshot.status]
# These have no retry left, and their only create was never answered.
UNANSWERED = [s for s in JOBS if s not in FINISHED and s.resource["spec"].get("submit") == {"maxRetries": 0}]
UNFINISHED = [snapshot for snapshot in JOBS if snapshot not in FINISHED + UNANSWERED]
PREEMPTION_RULE = 0


def spent(status):
    return {budget["rule"]: budget["spent"] for budget in status.get("budgets", ())}


def execution_count(status):
    return len(status.get("executions", ())) + sum(status.get("folded", {}).get("executions", {}).values())


def live_execution(status):
    """The one that may still succeed."""
    return next((e for e in status.get("executions", ()) if not e.keys() & {"cause", "provisional"}), None)


def assert_history_is_kept(before, after):
    for field in "escalations", "answers":
        assert differences(before.get(field, []), after.get(field, [])[: len(before.get(field, []))]) == []
    if "submissions" in before:
        assert differences(before["plan"], after["plan"]) == []
    newly_folded = execution_count(after) - len(after.get("executions", ()))
    newly_folded -= execution_count(before) - len(before.get("executions", ()))
    for position, old in enumerate(before.get("executions", [])[newly_folded:]):
        # A provisional exit becomes the execution's end, with the output in its detail.
        kept = {key: value for key, value in old.items() if key not in ("provisional", "aliveAt")}
        assert differences(kept | old.get("provisional", {}), after["executions"][position]) == []
    epochs = [execution["epoch"] for execution in after.get("executions", ())]
    assert epochs == sorted(set(epochs))


def assert_nothing_is_left(world):
    assert not [entry.state.name for entry in world.scheduler.entries.values() if entry.state.alive]
    assert not world.resource["metadata"].get("finalizers")


@pytest.mark.parametrize("snapshot", FINISHED, ids=str)
def test_a_finished_job_keeps_its_outcome_and_settles_without_running(snapshot):
    world = Upgraded(snapshot).run_to_the_end().wait("48h")

    assert differences(snapshot.status["outcome"], world.status["outcome"]) == []
    assert world.status["phase"] == snapshot.status["phase"]
    assert holds(world.resource, "Settled")
    assert world.requests == []
    assert spent(world.status) == spent(snapshot.status)
    assert_history_is_kept(snapshot.status, world.status)
    assert_nothing_is_left(world)


@pytest.mark.parametrize("snapshot", UNFINISHED, ids=str)
def test_an_unfinished_job_succeeds_and_is_submitted_only_if_nothing_of_it_can_still_succeed(snapshot):
    before = snapshot.status
    new = 0 if live_execution(before) else 1
    # The scenarios' rule 1 covers a non-zero exit.
    exits = {1: 1} if any("provisional" in execution for execution in before.get("executions", ())) else {}

    world = Upgraded(snapshot).run_to_the_end()

    assert world.status["phase"] == "Succeeded"
    assert len(world.requests) == new
    assert execution_count(world.status) == execution_count(before) + new
    assert spent(world.status) == spent(before) | exits
    assert_history_is_kept(before, world.status)
    assert_nothing_is_left(world)


@pytest.mark.parametrize("snapshot", UNFINISHED, ids=str)
def test_an_unfinished_job_recovers_from_a_new_loss_with_the_limits_that_it_had_grown(snapshot):
    world = Upgraded(snapshot)
    world.run_until(lambda: snapshot.name in world.running)
    budgets, submitted, lost = spent(world.status), len(world.requests), world.status["submissions"][-1]

    world.end(snapshot.name, cause="preempted").run_to_the_end()

    (request,) = world.requests[submitted:]
    assert [execution["cause"] for execution in world.status["executions"][-2:]] == ["preempted", "none"]
    assert request.epoch == (lost["number"] + 1) * 1_000_000
    assert spent(world.status) == budgets | {PREEMPTION_RULE: 1}
    grown = snapshot.status.get("submissions", [{}])[-1]
    if "memory" in grown:
        assert (request.resolved.resources.memory, request.resolved.time_limit) == (grown["memory"], grown["timeLimit"])
        assert list(request.avoid_nodes) == grown["avoidNodes"]
    assert_history_is_kept(snapshot.status, world.status)
    assert_nothing_is_left(world)


@pytest.mark.parametrize("snapshot", UNANSWERED, ids=str)
def test_a_job_whose_last_create_was_never_answered_fails_once_a_person_abandons_it(snapshot):
    world = Upgraded(snapshot).run_to_the_end()

    assert (world.status["phase"], world.status["outcome"]["cause"]) == ("Failed", "launch-failed")
    assert world.requests == []
    assert_history_is_kept(snapshot.status, world.status)
    assert_nothing_is_left(world)
