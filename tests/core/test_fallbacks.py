"""Moving to other capacity, and what a job leaves behind there."""

import pytest

from core.story import Story, rule
from dispatch_operator.core.plan.fallbacks import MAX_PLAN_BYTES
from dispatch_operator.core.plan.limits import stored_size

CAMPUS = {"name": "campus", "backend": "slurm", "queue": "gpu"}
ISOLATED = {"url": "s3://runs"}


def moving(*rules, fallbacks=(CAMPUS,), **spec):
    rules = rules or [rule("preempted", "resubmit", budget=5, fallBack=True, backoff="0")]
    return Story(*rules, fallbacks=list(fallbacks), others={"slurm": {"outside": True}}, **spec)


def places(story):
    return [submission.fallback for submission in story.record.submissions]


def lost_and_cut_off(story):
    """The execution is lost, and its backend stops answering while one of its ranks is still stopping."""
    story.first.grace = "1m"
    story.start().end("preempted").first.failing = {"find", "stop"}
    return story.look()


def test_the_fallbacks_are_taken_in_order_and_the_last_is_kept():
    story = moving(fallbacks=[{"name": "on-demand", "image": "other"}, CAMPUS], image="own")
    for _ in range(3):
        story.lose("preempted")

    assert places(story) == [None, "on-demand", "campus", "campus"]
    asked = [*story.first.requests, *story.others["slurm"].requests]
    assert [(one.spec.image, one.resolved.queue, one.epoch) for one in asked] == [
        ("own", None, 1_000_000),
        ("other", None, 2_000_000),
        ("own", "gpu", 3_000_000),
        ("own", "gpu", 4_000_000),
    ]
    assert (story.record.backend, story.record.submissions[-1].resolved.queue) == ("slurm", "gpu")
    assert story.record.message.endswith("It is at fallback campus, on backend slurm.")
    assert story.start().end("none", 0).record.is_true("Settled")


def test_a_move_spends_the_budget_of_a_rule_with_fall_back():
    story = moving(rule("preempted", "resubmit", budget=1, fallBack=True), fallbacks=[{"name": "a"}, {"name": "b"}])

    assert story.lose("preempted").lose("preempted").escalations == ["failed:preempted"]
    assert places(story) == [None, "a"]


def test_a_rule_that_falls_back_when_spent_has_its_budget_anew_and_fails_after_the_last():
    story = moving(rule("non-zero-exit", "restart", budget=2, whenSpent="fall-back"))
    for _ in range(6):
        story.lose("non-zero-exit", 1)

    assert (len(story.first.requests), len(story.others["slurm"].requests)) == (3, 3)
    assert "rule 0 has spent its budget of 2 at the last fallback" in story.record.outcome.detail


def test_a_move_by_another_rule_renews_only_the_budgets_that_fall_back():
    story = moving(
        rule("preempted", "resubmit", budget=2, whenSpent="fall-back"),
        rule("unknown", "resubmit", budget=2),
        rule("launch-failed", "resubmit", budget=2, fallBack=True),
    )
    story.lose("preempted").lose("unknown").lose("launch-failed")

    assert [(budget.rule, budget.spent) for budget in story.record.budgets] == [(1, 1), (2, 1)]


def test_the_finalizer_is_on_before_anything_is_created_if_any_fallback_is_outside():
    assert moving().jobs["train"].subject.protected
    assert not moving(fallbacks=[{"name": "a"}]).jobs["train"].subject.protected


def test_what_was_grown_is_kept_unless_the_fallback_has_another_value():
    sizes = [{"name": name, "resources": {"memory": size}} for name, size in (("a", "1Gi"), ("b", "9Gi"), ("c", "1Gi"))]
    growing = rule("out-of-memory", "resubmit", budget=2, grow={"memory": {"percent": 100, "upTo": "4Gi"}})
    story = moving(
        growing, rule("preempted", "resubmit", budget=3, fallBack=True), fallbacks=sizes, resources={"memory": "1Gi"}
    )
    story.lose("out-of-memory").lose("preempted").lose("preempted").lose("out-of-memory").lose("preempted")

    asked = [one.resolved.resources.memory for one in story.first.requests]
    assert asked == ["1Gi", "2048Mi", "2048Mi", "9Gi", "9Gi", "1Gi"]


def test_avoided_nodes_stay_with_their_scheduler():
    avoiding = rule("preempted", "resubmit", budget=3, fallBack=True, avoidNodes=True)
    story = moving(avoiding, fallbacks=[{"name": "a"}, CAMPUS]).lose("preempted")
    assert story.scheduler.requests[-1].avoid_nodes == ("node-0",)

    assert story.lose("preempted").scheduler.requests[-1].avoid_nodes == ()


def test_with_a_shared_checkpoint_the_release_moves_the_job():
    story = moving(fallbacks=[{"name": "a"}], checkpoint={"mode": "shared", "claimName": "c"}).lose("preempted")
    assert (places(story), "It will then fall back to a." in story.record.hold.detail) == ([None], True)

    assert places(story.answer("release", story.record.hold.instance)) == [None, "a"]


def test_gpu_hours_count_the_gpus_of_each_place_after_its_submission_is_folded():
    story = moving(
        rule("preempted", "resubmit", budget=20, fallBack=True),
        fallbacks=[CAMPUS | {"resources": {"gpus": 1}}],
        resources={"gpus": 8},
    )
    story.edit(created=story.now)
    for _ in range(12):
        story.start().wait("1h").end("preempted")

    assert story.record.usage.gpu_hours == 8 + 11


def test_the_lost_execution_gets_its_grace_period_before_the_move():
    story = moving(nodes=2)
    story.first.grace = "1m"
    story.start().end("preempted")
    assert story.record.message.startswith("Will fall back to campus after preempted, once these have stopped")

    assert places(story.end("unknown", rank=1)) == [None, "campus"]


def test_with_an_isolated_checkpoint_it_goes_on_without_a_backend_and_accounts_for_it_later():
    story = lost_and_cut_off(moving(nodes=2, checkpoint=ISOLATED)).wait("20s")
    assert places(story) == [None]

    story.wait("30s").start().wait("1h")
    assert (places(story), story.record.phase, story.escalations) == ([None, "campus"], "Running", [])
    assert "Backend pods does not answer, so what the job left there may still run." in story.record.message

    story.end("none", 0).end("none", 0, rank=1).wait("11m")
    assert (story.record.phase, story.record.is_true("Settled")) == ("Succeeded", False)
    assert story.escalations == ["unreachable:2"]

    story.first.failing = set()
    for uid in list(story.first.entries):
        story.first.remove(uid)
    assert (story.wait("1m").record.is_true("Settled"), story.record.is_true("Escalated")) == (True, False)


def test_without_one_it_waits_and_calls_a_person():
    story = lost_and_cut_off(moving(nodes=2)).wait("2h")
    assert (places(story), story.escalations) == ([None], ["unreachable:1"])
    assert "once backend pods answers: nothing fences what may still run there" in story.record.message

    story.first.failing = set()
    assert places(story.wait("1m")) == [None, "campus"]


@pytest.mark.parametrize(
    ("checkpoint", "submissions", "escalations"), [(ISOLATED, 3, []), (None, 2, ["unreachable:2"])]
)
def test_a_later_recovery_too_depends_on_what_was_left(checkpoint, submissions, escalations):
    story = moving(rule("node-lost", "resubmit", budget=5, fallBack=True), checkpoint=checkpoint).start()
    story.first.grace = "1m"
    story.change(unreachable_since=story.now).wait("1m").first.failing = {"find"}

    story.lose("node-lost").wait("11m")

    assert (len(places(story)), story.escalations) == (submissions, escalations)


def test_a_backend_with_nothing_left_holds_nothing_up():
    story = moving().lose("preempted")
    story.first.failing = {"find"}

    story.lose("preempted").start().end("none", 0).wait("1h")

    assert (story.record.is_true("Settled"), story.escalations, story.record.trouble) == (True, [], None)


def test_what_was_left_is_stopped_even_if_the_new_backend_is_down_and_uses_the_same_ids():
    story = moving(checkpoint=ISOLATED, nodes=2).start()
    story.first.failing = {"stop"}
    story.end("preempted").first.failing = {"find"}
    story.wait("1m").start()
    left = list(story.first.entries.values())[1]
    assert (left.state.alive, left.state.uid in story.scheduler.entries) == (True, True)

    story.first.failing, story.scheduler.failing = set(), {"find"}
    story.wait("1m")

    assert not left.state.alive
    assert all(rank.alive and not rank.stopping for rank in story.ranks())


def test_an_attempt_is_not_presumed_absent_from_a_backend_that_does_not_answer():
    story = moving(replies=["no-answer"]).wait("10s").lose("preempted")
    story.first.failing = {"find"}
    assert story.wait("1h").record.submissions[0].attempts[0].state == "Unresolved"

    story.first.failing = set()
    assert story.wait("1m").record.submissions[0].attempts[0].state == "PresumedAbsent"


@pytest.mark.parametrize(
    "damage", [{"executions": "x"}, {"moves": []}, {"moves": "x"}, {"submissions": "x"}, {"plan": "x"}]
)
def test_a_damaged_record_starts_nothing_and_a_cancel_still_stops_the_job_where_it_is(damage):
    story = moving().lose("preempted").start()

    story.tamper(story.status | damage).edit(cancel=True)

    assert (len(story.first.requests), len(story.scheduler.requests), story.ranks()[0].alive) == (1, 1, False)


def test_a_backend_on_which_all_had_ended_is_left_even_if_it_stops_answering():
    story = moving(rule("preempted", "resubmit", budget=1, fallBack=True, backoff="1m")).lose("preempted")
    story.first.failing = {"find"}

    assert (places(story.wait("1h")), story.escalations) == ([None, "campus"], [])
    assert "may still run" not in story.record.message


def test_a_backend_with_nothing_left_keeps_no_escalation_in_force():
    story = moving().lose("preempted")
    story.first.failing = {"find"}
    story.scheduler.create_foreign(story.jobs["train"].subject.ref, "stray")
    assert story.look().record.is_true("Escalated")

    story.scheduler.remove(list(story.scheduler.entries)[-1])

    assert not story.look().record.is_true("Escalated")


def test_the_longest_history_fits_beside_the_largest_plan_with_fallbacks():
    fallbacks = [{"name": f"{number:063}", "queue": "q" * 512, "image": "i", "backend": "slurm"} for number in range(8)]
    narrow = [rule("non-zero-exit", "hold", holdFor="1h", exitCodes=[code]) for code in range(1, 18)]
    rules = rule("unknown", "resubmit", budget=8, fallBack=True), rule("preempted", "hold", holdFor="1m"), *narrow
    story = moving(*rules, fallbacks=fallbacks, name="n" * 253)
    assert stored_size(story.status["plan"]) > MAX_PLAN_BYTES - 512
    for _ in fallbacks:
        story.lose("unknown")
    for number in range(40):
        story.scheduler.create_foreign(story.jobs[story.name].subject.ref, f"team/{number:0253}")
    for number in range(100):
        hold = story.lose("preempted").wait("1m").record.hold
        story.answer("release", hold.instance, note="w" * 1024, answer_id=f"{number:063}")

    assert (len(story.record.moves), len(story.record.answers), story.size < 64 * 1024) == (8, 100, True)
    assert all(f"overdue:hold-{number}000000" in story.events for number in range(9, 109))
    story.scheduler.entries.clear()
    assert story.edit(cancel=True, ttl="1h").record.expiry.postponed_by is None


def test_a_submission_that_recorded_only_what_was_grown_goes_on_with_that():
    growing = rule("out-of-memory", "resubmit", budget=1, grow={"memory": {"percent": 100, "upTo": "4Gi"}})
    story = Story(growing, rule("non-zero-exit", "restart", budget=1), resources={"memory": "1Gi"})
    status = story.lose("out-of-memory").status
    for submission in status["submissions"]:
        del submission["resolved"]

    story.tamper(status).lose("non-zero-exit", 1)

    assert [one.resolved.resources.memory for one in story.scheduler.requests] == ["1Gi", "2048Mi", "2048Mi"]
