"""Where a job's time went: `status.usage`, and the spans behind it."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from core.story import Story, rule
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job import compaction
from dispatch_operator.core.job.cost import spans, usage
from dispatch_operator.core.job.objects import MAX_LISTED
from dispatch_operator.core.port import End
from simulation.timeline import START

KINDS = ("queued", "starting", "kept", "lost", "recovering", "held")
RESUBMIT = rule("preempted node-lost launch-failed", "resubmit", budget=500, backoff="10s")
HOLD = rule("preempted", "hold", holdFor="24h")
GPUS = {"resources": {"gpus": 8}}


def seconds(of):
    return {kind: spent for kind in KINDS if (spent := usage.seconds(of, kind))}


def so_far(story):
    return usage.usage(story.record, START, story.now)


def published(story, ago="0s"):
    status = story.status
    at = story.now - timedelta(seconds=int(ago[:-1]))
    executions = [*status["executions"][:-1], status["executions"][-1] | {"keptUntil": at.isoformat()}]
    return story.tamper(status | {"executions": executions})


def test_a_job_with_no_loss_keeps_all_that_it_ran():
    story = Story(**GPUS).wait("40s")
    story.change(placed_at=story.now, nodes=("n",)).wait("20s")
    story.change(started_at=story.now).wait("9m").end("none", 0)

    assert seconds(story.record.usage) == {"queued": 40, "starting": 20, "kept": 540}
    assert (story.record.usage.goodput, story.record.usage.gpu_hours) == (0.9, 1.2)


def test_a_loss_throws_away_what_ran_since_the_last_checkpoint():
    story = Story(RESUBMIT, nodes=2, **GPUS).start().wait("10m")
    published(story).wait("90s").end("preempted").wait("30s").start().wait("3m").end("none", 0).end("none", 0, rank=1)

    assert seconds(story.record.usage) == {"kept": 780, "lost": 90, "recovering": 30}
    assert story.record.usage.lost_gpu_hours == 0.4
    [cost] = usage.losses(story.record, START, story.now)
    assert (cost.cause, cost.node, cost.lost_seconds, cost.recovering_seconds) == ("preempted", "node-0", 90, 30)


def test_without_a_checkpoint_a_loss_throws_away_the_whole_run():
    story = Story(RESUBMIT).start().wait("10m")
    assert seconds(so_far(story)) == {"kept": 600}

    assert seconds(story.end("preempted").record.usage) == {"lost": 600}


def test_ranks_that_take_a_while_to_stop_are_still_running():
    story = Story(RESUBMIT, nodes=2).start().wait("1m")
    story.scheduler.grace = "30s"
    story.end("preempted").wait("20s").end("unknown", rank=1).wait("5s").start()

    assert seconds(story.record.usage) == {"lost": 80, "recovering": 5}


def test_a_lost_node_runs_until_it_is_given_up():
    story = Story(RESUBMIT).start().wait("1m")
    story.change(unreachable_since=story.now).wait("45s").start()

    assert seconds(story.record.usage) == {"lost": 90, "recovering": 15}


def test_a_hold_counts_until_it_is_released():
    story = Story(HOLD).start().wait("1m").end("preempted").wait("2h")
    assert seconds(so_far(story)) == {"lost": 60, "held": 7200}

    story.answer("release", story.record.hold.instance).wait("5s").start().wait("1m").end("none", 0)

    assert seconds(story.record.usage) == {"lost": 60, "held": 7200, "recovering": 5, "kept": 60}


@pytest.mark.parametrize("then", [lambda story: story, lambda story: story.edit(cancel=True)])
def test_a_rank_that_waits_for_its_peer_is_not_running(then):
    story = Story(nodes=2)
    story.change(placed_at=story.now, started_at=story.now, nodes=("n",)).wait("10m")

    assert seconds(so_far(then(story))) == {"queued": 600}


def test_a_job_that_has_never_run_is_not_recovering():
    story = Story(RESUBMIT).wait("1m").end("launch-failed").wait("1m").start()

    assert seconds(story.record.usage) == {"queued": 120}


def test_suspended_time_is_not_running_time():
    story = Story(**GPUS).start().wait("1h").change(suspended_for=timedelta(minutes=45)).end("none", 0)

    assert (seconds(story.record.usage), story.record.usage.gpu_hours) == ({"queued": 2700, "kept": 900}, 2)


def test_a_suspension_that_is_not_over_is_not_running_time():
    story = Story().start().wait("10m").change(suspended=True).wait("10h")
    assert seconds(so_far(story)) == {"kept": 600, "queued": 36_000}

    story.change(suspended=False, suspended_for=timedelta(hours=10)).wait("1m")
    assert seconds(so_far(story)) == {"kept": 660, "queued": 36_000}


def test_suspensions_on_both_sides_of_a_checkpoint_are_neither_kept_nor_lost():
    story = Story(RESUBMIT, checkpoint={"path": "/c"}).start().wait("10m")
    story.change(suspended=True).wait("1h").change(suspended=False, suspended_for=timedelta(hours=1)).wait("10m")
    story.scheduler.report(story.ranks()[0].uid, published=1, published_at=story.now)
    story.wait("1m").change(suspended=True).wait("2h").change(suspended=False, suspended_for=timedelta(hours=3))

    assert seconds(story.wait("1m").end("preempted").record.usage) == {"kept": 1200, "lost": 120, "queued": 10_800}


def test_runs_that_the_scheduler_requeued_while_no_operator_ran_were_running():
    requeue = rule("preempted", "requeue", budget=5)
    story = Story(requeue, backend={"offer": [0]}).start().pause_operator("4h")
    hour = timedelta(hours=1)
    reruns = (End("preempted", START + hour), End("preempted", START + 3 * hour, started_at=START + 2 * hour))

    story.change(reruns=reruns, started_at=story.now)

    assert seconds(story.record.usage) == {"lost": 7200, "recovering": 7200}


def test_a_failure_that_is_seen_late_ends_the_life_when_it_happened():
    story = Story().start().wait("1m")
    story.scheduler.finish(story.ranks()[0].uid, "out-of-memory", 137)

    assert seconds(story.pause_operator("5h").look().record.usage) == {"lost": 60}


def test_a_cancel_is_a_loss_only_if_something_had_run():
    queued, running = (story.wait("1m").edit(cancel=True) for story in (Story(), Story().start()))

    assert [len(usage.losses(story.record, START, story.now)) for story in (queued, running)] == [0, 1]


def test_an_array_uses_gpus_only_while_each_rank_runs():
    story = Story(nodes=2, array=True, **GPUS).start().wait("30m").end("none", 0).wait("30m").end("none", 0, rank=1)

    assert story.record.usage.gpu_hours == 12


def test_a_batchs_job_keeps_the_share_of_the_tasks_that_succeeded():
    story = Story(RESUBMIT, report=True).edit(in_batch=True).start().wait("450s")
    story.scheduler.change(story.ranks()[0].uid, reports=("SSSSK...",))

    assert seconds(story.end("preempted").record.usage) == {"kept": 400, "lost": 50}


def test_a_success_that_is_seen_late_ends_the_life_when_it_happened():
    story = Story().start().wait("1m")
    story.scheduler.finish(story.ranks()[0].uid, "none", 0)

    assert seconds(story.pause_operator("5h").look().wait("1h").record.usage) == {"kept": 60}


def test_the_life_counts_from_the_creation():
    story = Story(planOnly=True).edit(created=START).wait("5m")
    spec = story.jobs["train"].subject.spec.model_copy(update={"plan_only": False})
    story.jobs["train"] = replace(story.jobs["train"], subject=replace(story.jobs["train"].subject, spec=spec))

    assert seconds(story.look().start().record.usage) == {"queued": 300}


def test_the_passing_of_time_causes_no_write():
    story = Story().start()
    writes = len(story.writes)

    assert len(story.wait("3h").look().writes) == writes


def long_life(seed, nodes):
    rng, story = (
        random.Random(seed),
        Story(RESUBMIT, rule("unknown", "hold", holdFor="24h"), **GPUS).edit(created=START),
    )
    for _ in range(40):
        story.wait(f"{rng.randint(1, 50)}s")
        if rng.random() < 0.2:
            story.end("launch-failed")
        else:
            story.start(f"node-{rng.randrange(nodes)}").wait(f"{rng.randint(20, 500)}s")
            if rng.random() < 0.6:
                published(story, f"{rng.randint(0, 19)}s")
            story.end(rng.choice(("preempted", "node-lost", "unknown")))
        if hold := story.wait("10s").record.hold:
            story.wait("7m").answer("release", hold.instance)
        yield story


@pytest.mark.parametrize("seed", range(3))
def test_folding_changes_no_figure(seed, monkeypatch):
    def figures():
        return [
            (so_far(story), sorted(usage.losses(story.record, START, story.now), key=str))
            for story in long_life(seed, nodes=3)
        ]

    folded = figures()
    monkeypatch.setattr(compaction, "KEPT_EXECUTIONS", 100)
    monkeypatch.setattr(compaction, "fits", lambda record: True)

    for (ours, our_losses), (whole, all_losses) in zip(folded, figures(), strict=True):
        assert seconds(ours) == seconds(whole)
        assert sum(seconds(ours).values()) == (ours.until - START).total_seconds()
        assert ours.lost_gpu_hours == pytest.approx(whole.lost_gpu_hours, abs=1e-4)
        assert [cost.model_dump(exclude={"lost_gpu_hours"}) for cost in our_losses] == [
            cost.model_dump(exclude={"lost_gpu_hours"}) for cost in all_losses
        ]


def test_losses_on_many_nodes_stay_few_and_still_add_up():
    *_, story = long_life(1, nodes=1000)
    losses = usage.losses(story.record, START, story.now)

    assert len(story.record.folded.losses) == usage.MAX_FOLDED_LOSSES
    assert sum(cost.count for cost in losses) == 40
    assert sum(cost.lost_seconds for cost in losses) == so_far(story).lost_seconds


def test_what_is_final_stays_as_it_is():
    final, earlier = START, []
    for story in long_life(2, nodes=3):
        now = [(span.kind, span.start, span.end) for span in spans.spans(story.record, START, story.now)]
        assert {span for span in earlier if now[0][1] <= span[1] and span[2] <= final} <= set(now)
        assert spans.final_until(story.record, START) >= final
        final, earlier = spans.final_until(story.record, START), now
    assert final > START + timedelta(hours=1)


def test_history_that_an_earlier_release_folded_is_left_out():
    *_, story = long_life(1, nodes=3)
    old = JobStatus.model_validate(story.status)
    listed = usage.of_spans(old, spans.spans(old, START, story.now))
    old.folded.usage, old.folded.losses = None, []

    assert seconds(usage.usage(old, START, story.now)) == seconds(listed)


@pytest.mark.parametrize("how", ["evicted", "deleted"])
def test_a_job_whose_other_rank_never_started_has_thrown_nothing_away(how):
    story = Story(rule("preempted unknown", "resubmit", budget=1), nodes=2)
    story.change(0, placed_at=story.now, started_at=story.now).change(1, placed_at=story.now).wait("20s")

    if how == "evicted":
        story.change(1, end=End("preempted", story.now))
    else:
        story.scheduler.remove(story.ranks()[1].uid)
    story.look().wait("1m")

    assert story.causes[0] in ("preempted", "unknown")
    assert so_far(story).lost_seconds == 0


@pytest.mark.parametrize(("nodes", "lost"), [(1, 3), (2, 0)], ids=["it started late", "its peer never started"])
def test_a_rank_that_starts_after_its_loss_has_not_run_since_the_loss(nodes, lost):
    story = Story(rule("preempted", "resubmit", budget=1), nodes=nodes, checkpoint={"claimName": "c"})
    story.edit(created=START).change(end=End("preempted", story.now), stopping=True).wait("20s")

    story.change(started_at=story.now).wait("3s").change(exited_at=story.now, alive=False)

    assert story.record.usage.lost_seconds == lost


@pytest.mark.parametrize("nodes", [2, MAX_LISTED + 1])
def test_ranks_that_start_and_end_unseen_count_for_as_long_as_they_ran(nodes):
    story = Story(RESUBMIT, nodes=nodes)
    start, loss, stop = (story.now + timedelta(seconds=after) for after in (10, 70, 90))
    story.pause_operator("10m")
    for rank in story.ranks():
        end = End("preempted", stop if rank.rank else loss)
        story.first.change(rank.uid, placed_at=start, started_at=start, end=end, alive=False)

    assert seconds(story.look().record.usage) == {"queued": 10, "lost": 80, "recovering": 510}
