"""How an execution ends: its first loss, provisional exits, and the limits."""

import pytest

from core.story import Story, rule


def test_an_execution_succeeds_only_when_every_rank_has():
    story = Story(nodes=2).start().end("none", 0)
    assert story.record.phase == "Running"
    assert story.end("none", 0, rank=1).record.phase == "Succeeded"


def test_the_first_loss_is_the_cause_and_the_ranks_that_we_stop_are_no_failures():
    story = Story(nodes=3).start().end("preempted", rank=1)
    assert [(e.cause, e.rank, e.node) for e in story.record.executions] == [("preempted", 1, "node-1")]
    assert [member.stopping for member in story.ranks()] == [True, False, True]


def test_an_exit_gives_way_to_a_peer_whose_node_turns_out_to_be_lost():
    story = Story(nodes=2).start()
    story.change(rank=1, unreachable_since=story.now).wait("5s").end("non-zero-exit", 1).wait("24s")
    assert story.record.executions[0].provisional.exit_code == 1
    assert story.wait("1s").causes == ["node-lost"]


@pytest.mark.parametrize(
    ("peer", "cause", "rank"),
    [
        ("out-of-memory", "out-of-memory", 1),
        ("preempted", "preempted", 1),
        ("non-zero-exit", "non-zero-exit", 0),
        ("none", "non-zero-exit", 0),
    ],
)
def test_an_exit_is_provisional_until_its_peers_have_ended(peer, cause, rank):
    story = Story(nodes=2)
    story.scheduler.grace = "30s"
    assert story.lose("non-zero-exit", 1).causes == [None]
    (execution,) = story.wait("3s").end(peer, rank=1).record.executions
    assert (execution.cause, execution.rank) == (cause, rank)


def test_an_exit_stands_at_the_cleanup_deadline_if_a_peer_never_stops():
    story = Story(nodes=2)
    story.scheduler.grace = "30s"
    assert story.lose("non-zero-exit", 1).wait("29m59s").causes == [None]
    assert story.wait("1s").causes == ["non-zero-exit"]


def test_a_late_success_changes_nothing():
    story = Story().start()
    story.change(unreachable_since=story.now).wait("30s").end("none", 0)
    assert (story.record.phase, story.causes) == ("Failed", ["node-lost"])


def test_a_namesake_with_a_new_uid_is_stopped_and_never_opened():
    story = Story().start()
    story.scheduler.remove(story.ranks()[0].uid)
    story.scheduler.create_rank(story.scheduler.requests[0], 0)
    (namesake,) = story.look().ranks()
    assert (story.causes, namesake.gated, namesake.stopping) == (["unknown"], True, True)


def test_a_node_that_returns_in_time_costs_nothing():
    story = Story().start()
    assert story.change(unreachable_since=story.now).wait("29s").change(unreachable_since=None).wait("1h").causes == [
        None
    ]


@pytest.mark.parametrize(
    ("spec", "beginning", "cause"),
    [
        ({"queueLimit": "10m"}, lambda story: story, "no-capacity"),
        ({"launchLimit": "10m"}, lambda story: story.wait("1h").change(placed_at=story.now), "launch-failed"),
        ({"timeLimit": "10m"}, lambda story: story.wait("1h").start(), "time-limit"),
        ({"hangTimeout": "10m"}, lambda story: story.wait("1h").start(), "hung"),
        ({"nodeLostAfter": "10m"}, lambda story: story.start().change(unreachable_since=story.now), "node-lost"),
    ],
)
def test_each_limit_ends_the_execution_on_time(spec, beginning, cause):
    story = beginning(Story(**spec))
    assert story.wait("9m59s").causes == [None]
    assert story.wait("1s").causes == [cause]


def test_a_sign_of_life_from_any_rank_puts_off_a_hang():
    story = Story(nodes=2, hangTimeout="10m").start().wait("9m")
    assert story.change(rank=1, active_at=story.now).wait("9m59s").causes == [None]
    assert story.wait("1s").causes == ["hung"]


def test_a_rank_whose_output_cannot_be_read_is_not_taken_for_hung():
    assert Story(hangTimeout="10m").start().change(active_at=None).wait("1h").causes == [None]


def test_a_loss_carries_the_end_of_the_ranks_output():
    story = Story().start()
    story.scheduler.entries[story.ranks()[0].uid].output = "x" * 5000 + "\nCUDA error"
    assert story.end("non-zero-exit", 1).record.executions[0].detail.endswith("x\nCUDA error")


def test_a_cache_that_shows_an_earlier_native_run_neither_times_nor_stops_the_current_one():
    story = Story(rule("preempted", "requeue", budget=2), backend={"offer": [0]}, timeLimit="10m").start()
    first_run = story.ranks()[0]
    story.wait("9m").change(started_at=None, placed_at=None).rerun_natively("preempted")
    story.change(reruns=(), started_at=first_run.started_at).wait("2m")
    assert (story.causes, story.ranks()[0].stopping) == (["preempted", None], False)
