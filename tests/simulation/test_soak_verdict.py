"""The soak's judge accepts a job that was treated rightly, and notices each way of mistreating it."""

import pytest

from soak.verdict import Case, broken_promises, entries, moves_with_a_checkpoint

RULE = {"causes": ["node-lost"], "action": "resubmit", "budget": 1}
SPEC = {"nodes": 1, "env": {"STEPS": "2"}, "policy": {"rules": [RULE]}}
JOURNAL = """\
1000000 0 a started start n1
1000000 0 a resumed
1000000 0 a publishing 1
2000000 0 b started start n1
2000000 0 b resumed 1:1000000
1000000 0 a publishing 2
2000000 0 b publishing 2
2000000 0 b done 1:1000000 2:2000000
"""
STATUS = {
    "phase": "Succeeded",
    "message": "",
    "executions": [{"id": "a", "cause": "node-lost"}, {"id": "b", "cause": "none"}],
    "conditions": [{"type": "Settled", "status": "True"}],
    "result": '{"epoch": 2000000, "rank": 0}',
    "progress": {"step": 2},
}
A, B = STATUS["executions"]
MOVED = JOURNAL.replace("b started start n1", "b started far n2")


def case(journal=JOURNAL, earlier=(), due=None, spec=SPEC, gone=False, **status):
    nodes = {"start": ["n1"], "far": ["n2"]}
    return Case(spec, entries(journal), [*earlier, STATUS | status], [], due, gone=gone, nodes=nodes)


def with_rule(**more):
    return SPEC | {"policy": {"rules": [RULE | more]}, "fallbacks": [{"name": "far"}]}


def lost(*places, published="", **rule):
    """A job that lost its node once at each of these places, and then failed."""
    lines = (
        f"{n}000000 0 e{n} {what}"
        for n, place in enumerate(places, 1)
        for what in [f"started {place} n{1 + (place == 'far')}", *["publishing 1"] * (str(n) in published)]
    )
    executions = [A | {"id": f"e{n}"} for n in range(1, len(places) + 1)]
    faults = broken_promises(case("\n".join(lines), spec=with_rule(**rule), phase="Failed", executions=executions))
    return [fault.partition(":")[0] for fault in faults if not fault.startswith("P6")]


def test_a_job_that_recovered_beside_its_zombie_breaks_nothing():
    assert broken_promises(case(due=["node-lost", "none"])) == []


def test_a_lost_execution_that_starts_after_its_successor_breaks_nothing():
    late = "2000000 0 b started start n1\n2000000 0 b resumed\n1000000 0 a started start n1\n"
    late += "2000000 0 b done 1:2000000 2:2000000"

    assert broken_promises(case(late)) == []


def test_a_move_counts_only_if_the_checkpoint_went_along():
    moved = case(MOVED, spec=with_rule(fallBack=True))

    assert broken_promises(moved) == []
    assert moves_with_a_checkpoint([moved, case(), case(MOVED.replace("resumed 1:1000000", "resumed"))]) == {"far": 1}


def test_budgets_are_renewed_by_a_move_or_a_publish_and_by_nothing_else():
    assert lost("start", "start", "far", "far", whenSpent="fall-back") == []
    assert lost("start", "start", "far", "far", "far", whenSpent="fall-back") == ["P5"]
    assert lost("start", "far", "far", whenSpent="fall-back") == ["P5", "P11"]
    assert lost("start", "start", whenSpent="fall-back") == ["P11"]
    assert lost("start", "start", "start", published="2", refill="checkpoint") == []
    assert lost("start", "start", "start", published="1", refill="checkpoint") == ["P5"]
    assert lost("start", "start", "start", published="2") == ["P5"]


def test_an_execution_that_was_folded_still_counts():
    assert broken_promises(case(earlier=[STATUS | {"executions": [A]}], executions=[B])) == []


@pytest.mark.parametrize(
    ("mistreated", "words"),
    [
        (case(JOURNAL + "2000000 0 b started start n1"), "P2: rank 0 of epoch 2000000 ran 2 times"),
        (case(executions=STATUS["executions"][1:]), "P2: ['a'] ran, and was never chosen"),
        (case(due=["none"]), "P2: ['none'] were due"),
        (case(due=["out-of-memory", "none"]), "but it had ['node-lost', 'none']"),
        (case(spec=SPEC | {"gang": {}}), "P2: ['a', 'b'] ran before every rank"),
        (case(JOURNAL.replace(" b ", " a ")), "P3"),
        (case("2000000 0 a started start n1\n1000000 0 b started start n1"), "P3"),
        (case(earlier=[STATUS | {"executions": [{"id": "b", "cause": "node-lost"}]}]), "P4: b went from node-lost"),
        (case(JOURNAL.replace("done 1:1000000", "done")), "P4: it succeeded"),
        (case(JOURNAL + "3000000 0 c resumed 1:1000000 2:1000000"), "P4: epoch 3000000 resumed from ['2:1000000']"),
        (case(JOURNAL + "2000000 1 b resumed"), "different checkpoints"),
        (case(JOURNAL.replace("2000000", "3000000")), "P5: b ran as submission and place (3, 'start')"),
        (case(executions=[A | {"cause": "hung"}, B]), "P2: it ran again after hung"),
        (case(spec=with_rule(fallBack=True)), "its rules lead to (2, 'far')"),
        (case(MOVED.replace("n2", "n1"), spec=with_rule(fallBack=True)), "the setup of far, and ran on n1"),
        (
            case(JOURNAL + "1000000 0 a unpacked rank.sh used", spec=SPEC | {"upload": {}}),
            "epoch 1000000 did not start",
        ),
        (case(executions=[A, B | {"resumedFrom": 2}]), "progress: b resumed from step 1"),
        (case(due=["node-lost", "none"], progress={"step": 1}), "progress: it took 2 steps"),
        (case(executions=[A | {"reason": "gpu-fault"}, B]), "reasons: a"),
        (case(result='{"epoch": 1000000, "rank": 0}'), "results"),
        (case(spec=SPEC | {"ttlAfterFinished": "1h"}), "it was kept"),
        (case(spec=SPEC | {"ttlAfterFinished": "1h"}, phase="Failed", gone=True), "it was deleted"),
        (case(escalations=[{"id": "failed:unknown"}]), "P6: failed:unknown"),
        (case(phase="Failed"), "P6: it had failed"),
        (case(conditions=[]), "P7"),
    ],
)
def test_each_broken_promise_is_named(mistreated, words):
    assert any(words in fault for fault in broken_promises(mistreated))
