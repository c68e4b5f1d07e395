"""The seeded simulation, and proof that its referee can fail."""

from collections import Counter

import pytest

from batch.storm import FAULTS, Storm
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.core.batch import context, escalations, results, selections, submissions
from dispatch_operator.core.batch.children import ChildJob, NewJob
from dispatch_operator.core.job import places
from dispatch_operator.core.job.submit import placement
from simulation.timeline import BrokenPromise

SEEDS = [*range(70), 396, 1511]
"""The last two have an ack that comes before its alert, and an array that is both preempted and loses a node."""


def test_a_batch_keeps_its_promises_through_every_kind_of_fault():
    struck, endings, escalations_raised, given_back, reached = Counter(), set(), set(), 0, set()

    for seed in SEEDS:
        try:
            storm = Storm(seed).play()
        except BrokenPromise as broken:
            pytest.fail(f"{broken}\nTo replay: PYTHONPATH=tests python -m batch.storm {seed}")
        struck += storm.struck
        escalations_raised |= {
            escalation.id.removeprefix("jobs:").partition(":")[0] for escalation in storm.record.escalations
        }
        given_back += len(storm.events("AttemptGivenBack"))
        reached |= storm.referee.reached
        endings.add(storm.record.phase)

    assert set(struck) == set(FAULTS)
    assert {"unreachable", "unreadable-record", "partly-placed"} <= escalations_raised
    assert given_back
    assert {"campus", "home"} <= reached
    assert endings == {"Succeeded", "Failed", "Cancelled"}


def test_a_seed_replays_exactly():
    first, second = Storm(1).play(), Storm(1).play()

    assert (first.steps, first.status) == (second.steps, second.status)


def jobs_are_made_without_a_gate(patch):
    manifest = NewJob.manifest

    def ungated(order, script):
        made = manifest(order, script)
        return made | {"spec": made["spec"] | {"planOnly": False}}

    patch.setattr(NewJob, "manifest", ungated)


def a_retry_takes_all_of_a_group(patch):
    failed = selections._failed
    patch.setattr(selections, "_failed", lambda *given: failed(*given) and list(given[3]))


def a_change_of_only_forgets_what_was_submitted(patch):
    unsubmitted = selections._unsubmitted
    patch.setattr(selections, "_unsubmitted", lambda past, *rest: (unsubmitted(past[-1:], *rest)[0], True))


def a_job_is_counted_before_it_has_finished(patch):
    patch.setattr(ChildJob, "finished", property(lambda child: child.accepted))


def a_retry_leaves_its_tasks_listed(patch):
    accept = submissions._accept
    patch.setattr(submissions, "_accept", lambda ctx, entry, tasks: accept(ctx, entry, []))


def a_late_job_is_never_cleared_away(patch):
    passed = results._left_behind
    patch.setattr(results, "_left_behind", lambda ctx, child: passed(ctx, child) and not child.gated)


def a_deadline_wakes_nobody(patch):
    advance = Reconciler._advance

    async def sleepy(reconciler, *given):
        again = await advance(reconciler, *given)
        return again if again == reconciler._clock() else None

    patch.setattr(Reconciler, "_advance", sleepy)


def a_denial_calls_nobody(patch):
    patch.setattr(escalations, "track_unreachable", lambda *given: None)


def an_unknown_field_in_the_plan_is_ignored(patch):
    patch.setattr(context, "not_understood", lambda plan, spec: None)


def jobs_are_made_without_their_gang(patch):
    manifest = NewJob.manifest

    def without_gang(order, script):
        made = manifest(order, script)
        return made | {"spec": {name: value for name, value in made["spec"].items() if name != "gang"}}

    patch.setattr(NewJob, "manifest", without_gang)


def a_job_moves_only_once(patch):
    following = places.next_fallback
    patch.setattr(places, "next_fallback", lambda record: None if record.moves else following(record))


def rivals_never_give_their_nodes_back(patch):
    patch.setattr(placement, "give_back_at", lambda ctx, some: None)


PLANTED = [
    (jobs_are_made_without_a_gate, "once"),
    (a_retry_takes_all_of_a_group, "no-rerun"),
    (a_change_of_only_forgets_what_was_submitted, "once"),
    (a_job_is_counted_before_it_has_finished, "limit"),
    (a_retry_leaves_its_tasks_listed, "counts"),
    (a_late_job_is_never_cleared_away, "ends"),
    (a_deadline_wakes_nobody, "ends"),
    (a_denial_calls_nobody, "calls"),
    (an_unknown_field_in_the_plan_is_ignored, "later-release"),
    (jobs_are_made_without_their_gang, "gang"),
    (a_job_moves_only_once, "place"),
    (rivals_never_give_their_nodes_back, "ends"),
]


def broken_by(seed):
    try:
        Storm(seed).play()
    except BrokenPromise as broken:
        return broken.promise
    return None


@pytest.mark.parametrize(("plant", "promise"), PLANTED)
def test_the_same_seeds_catch_a_planted_fault(monkeypatch, plant, promise):
    plant(monkeypatch)

    assert promise in map(broken_by, SEEDS)
