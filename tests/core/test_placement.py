"""Getting every rank a node: the barrier of a gang, giving nodes back, and the verdicts on a full cluster."""

from datetime import timedelta
from itertools import pairwise

import pytest

from core.story import Story, rule
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.retries import jittered

NO_ROOM = "0/2 nodes are available"


def place(story, *ranks):
    """These ranks get nodes, and the others are told that there are none."""
    for member in story.ranks():
        if member.rank in ranks:
            story.scheduler.start(member.uid, f"node-{member.rank}")
        elif not member.nodes:
            story.scheduler.change(member.uid, waiting=NO_ROOM)
    return story.look()


def until_next_attempt(story):
    made = len(story.scheduler.requests)
    while len(story.scheduler.requests) == made and not story.record.outcome:
        story.wait("1s")
    return story


def states(story):
    return [attempt.state for _, attempt in attempts(story.record)]


def test_the_barrier_is_lifted_only_after_status_records_that_every_rank_has_a_node():
    story = place(Story(nodes=3, gang={}), 0, 1)
    assert [member.at_barrier for member in story.ranks()] == [True] * 3
    assert (story.record.phase, story.record.executions[0].placed_at) == ("Queued", None)
    assert story.record.message.startswith("2 of 3 ranks are placed, and give their nodes back at ")
    assert NO_ROOM in story.record.message
    lift, recorded = story.scheduler.lift, []

    async def noting_lift(job, target):
        recorded.append(story.record.executions[0].placed_at)
        await lift(job, target)

    story.scheduler.lift = noting_lift
    place(story.wait("1m"), 2)

    assert recorded == [story.now] * 3
    assert story.start().record.phase == "Running"


def test_a_rank_on_a_node_that_is_not_ready_does_not_count_as_placed():
    story = place(Story(nodes=2, gang={}), 0)
    story.change(unreachable_since=story.now)

    assert all(member.at_barrier for member in place(story, 1).ranks())
    assert not any(member.at_barrier for member in story.change(unreachable_since=None).ranks())


def test_time_at_the_barrier_counts_towards_no_limit():
    story = Story(nodes=2, gang={"timeout": "2h"}, launchLimit="1m", timeLimit="10m", hangTimeout="20m")

    place(place(story, 0).wait("1h"), 1).wait("59s").start()

    assert story.wait("9m59s").causes == [None]
    assert story.wait("1s").causes == ["time-limit"]


def test_a_partly_placed_gang_gives_its_nodes_back_with_a_doubling_timeout_and_spends_nothing():
    story = Story(rule("no-capacity", "resubmit", budget=1), nodes=2, gang={"timeout": "1m"}, submit={"maxRetries": 0})

    for timeout in (60, 120, 240):
        place(story, 0).wait(f"{timeout - 1}s")
        assert all(member.alive for member in story.ranks())
        assert not any(member.alive for member in story.wait("1s").ranks())
        assert (story.record.phase, story.causes) == ("Queued", [])
        assert "only 1 of 2 ranks got a node" in story.record.message
        given_back = story.now
        assert timedelta(seconds=10) <= until_next_attempt(story).now - given_back <= timedelta(seconds=16)

    story.start().start().end("none", 0).end("none", 0, rank=1)
    assert (story.record.phase, story.record.budgets, story.record.submissions[0].retries) == ("Succeeded", [], 0)
    assert states(story) == ["Discarded"] * 3 + ["Chosen"]
    assert [request.epoch - 1_000_000 for request in story.scheduler.requests] == [0, 1, 2, 3]


def test_a_gang_with_no_rank_placed_holds_nothing_and_so_keeps_its_place_in_the_queue():
    story = place(Story(nodes=2, gang={})).wait("24h")

    assert (states(story), story.escalations) == (["Chosen"], [])
    assert story.record.message.startswith("0 of 2 ranks are placed.")


def test_the_queue_limit_counts_from_the_first_attempt_of_a_gang():
    story = Story(nodes=2, gang={"timeout": "1m"}, queueLimit="10m")
    began = story.now

    while not story.record.outcome:
        until_next_attempt(place(story, 0))

    assert (story.causes, story.now - began, len(states(story))) == (["no-capacity"], timedelta(minutes=10), 4)


def test_a_gang_that_is_cancelled_while_it_waits_to_try_again_makes_no_more_attempts():
    story = place(Story(nodes=2, gang={}), 0).wait("2m").edit(cancel=True).wait("1h")

    assert (story.record.phase, story.record.is_true("Settled"), states(story)) == ("Cancelled", True, ["Discarded"])


def test_a_restart_that_was_given_back_still_asks_for_the_same_nodes():
    story = Story(rule("non-zero-exit", "restart", budget=1), nodes=2, gang={}).start().lose("non-zero-exit", 1)

    until_next_attempt(place(story, 0))

    assert [list(request.same_nodes) for request in story.scheduler.requests[1:]] == [["node-0", "node-1"]] * 2
    assert (story.causes, story.record.budgets[0].spent) == (["non-zero-exit", None], 1)


@pytest.mark.parametrize("gang", [None, {"timeout": "4m"}])
def test_a_person_is_called_after_the_launch_limit_of_partial_placement_and_nothing_is_ended(gang):
    story = Story(nodes=2, launchLimit="10m", **({"gang": gang} if gang else {}))
    began = story.now

    while not story.escalations:
        if any(member.alive and not (member.nodes or member.waiting) for member in story.ranks()):
            place(story, 0)
        story.wait("5s")

    assert (story.escalations, story.now - began) == (["partly-placed:1"], timedelta(minutes=10))
    assert (story.record.phase, story.record.outcome) == ("Queued", None)
    assert place(story, 1).start().record.phase == "Running"
    assert story.record.escalations[0].overtaken_at == story.now


def test_a_job_that_is_partly_placed_again_and_again_stops_getting_new_escalation_ids():
    story = Story(rule("no-capacity", "resubmit", budget=30), nodes=2, queueLimit="20m")

    for _ in range(20):
        place(story, 0).wait("20m")

    assert story.escalations == [f"partly-placed:{number}" for number in range(1, 17)]
    assert place(story, 0).wait("15m").record.escalations[-1].open


def test_what_keeps_a_placed_rank_from_starting_shows_while_its_peers_have_no_node():
    story = place(Story(nodes=2, gang={}), 0).change(waiting="ImagePullBackOff")

    assert NO_ROOM in story.record.message
    assert "ImagePullBackOff" in story.record.message


def test_the_next_attempt_waits_for_the_ranks_that_were_given_back_to_free_their_quota():
    story = place(Story(nodes=2, gang={}), 0).wait("2m")
    story.change(alive=True, grace_until=story.now + timedelta(minutes=1))

    assert len(story.wait("50s").scheduler.requests) == 1
    assert len(story.change(alive=False).scheduler.requests) == 2


def test_the_ranks_of_an_array_do_not_wait_for_each_other():
    story = place(Story(nodes=2, array=True), 0).wait("1h")

    assert (story.record.phase, story.escalations) == ("Running", [])


def test_v8_a_rank_that_exits_while_its_peer_has_no_node_is_no_capacity():
    story = place(Story(rule("no-capacity", "resubmit", budget=1), nodes=2), 0).wait("15m")
    story.scheduler.entries[story.ranks()[0].uid].output = "rendezvous timed out"

    story.end("non-zero-exit", 1)

    lost = story.record.executions[0]
    assert (story.causes, lost.rank, lost.node) == (["no-capacity", None], 1, None)
    assert lost.summary == f"Rank 1: it had got no node ({NO_ROOM}) when rank 0 exited with code 1."
    assert lost.output == "rendezvous timed out"


def test_v8_holds_if_the_peer_has_since_got_the_node_that_the_exit_set_free():
    story = place(Story(nodes=2), 0).pause_operator("15m")
    story.scheduler.finish(story.ranks()[0].uid, "non-zero-exit", 1)

    assert place(story.pause_operator("5s"), 1).causes == ["no-capacity"]


def test_a_time_limit_that_is_spent_waiting_for_a_peers_node_is_no_capacity():
    assert place(Story(nodes=2, timeLimit="5m"), 0).wait("5m").causes == ["no-capacity"]


@pytest.mark.parametrize(("why", "after"), [("ImagePullBackOff", "10s"), (None, "1m")])
def test_a_rank_that_gives_up_on_a_peer_that_has_not_started_is_a_failed_launch(why, after):
    story = place(Story(nodes=2), 0)
    story.scheduler.place(story.ranks()[1].uid, "node-1")

    story.change(1, waiting=why).wait(after).end("non-zero-exit", 1)

    assert (story.causes, story.record.executions[0].rank) == (["launch-failed"], 1)


def test_a_rank_that_fails_at_once_while_its_peer_is_a_moment_behind_has_failed_by_itself():
    story = Story(nodes=2)
    story.scheduler.start(story.ranks()[0].uid, "node-0")

    assert story.wait("1s").end("non-zero-exit", 1).causes == ["non-zero-exit"]


def test_l2_the_jitter_spreads_rivals_and_never_shortens_a_wait():
    wait = timedelta(seconds=10)

    waits = sorted(jittered(wait, f"job-{number}") for number in range(200))

    assert wait <= waits[0] < wait * 1.05
    assert wait * 1.45 < waits[-1] <= wait * 1.5
    assert max(later - earlier for earlier, later in pairwise(waits)) < wait / 10
