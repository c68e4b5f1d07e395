"""The soak's judge accepts a job that was treated rightly, and notices each way of mistreating it."""

import pytest

from soak.verdict import Case, broken_promises, entries

SPEC = {"nodes": 1, "env": {"STEPS": "2"}, "policy": {"rules": [{"action": "resubmit", "budget": 1}]}}
JOURNAL = """\
1000000 0 a started
1000000 0 a resumed
1000000 0 a publishing 1
2000000 0 b started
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
}


def case(journal=JOURNAL, earlier=(), due=None, spec=SPEC, **status):
    return Case(spec, entries(journal), [*earlier, STATUS | status], [], due)


def test_a_job_that_recovered_beside_its_zombie_breaks_nothing():
    assert broken_promises(case(due=["node-lost", "none"])) == []


def test_a_lost_execution_that_starts_after_its_successor_breaks_nothing():
    late = "2000000 0 b started\n2000000 0 b resumed\n1000000 0 a started\n2000000 0 b done 1:2000000 2:2000000"

    assert broken_promises(case(late)) == []


@pytest.mark.parametrize(
    ("mistreated", "words"),
    [
        (case(JOURNAL + "2000000 0 b started"), "P2: rank 0 of epoch 2000000 ran 2 times"),
        (case(executions=STATUS["executions"][1:]), "P2: ['a'] ran, and was never chosen"),
        (case(due=["none"]), "P2: ['none'] were due"),
        (case(due=["out-of-memory", "none"]), "but it had ['node-lost', 'none']"),
        (case(spec=SPEC | {"gang": {}}), "P2: ['a', 'b'] ran before every rank"),
        (case(JOURNAL.replace(" b ", " a ")), "P3"),
        (case("2000000 0 a started\n1000000 0 b started"), "P3"),
        (case(earlier=[STATUS | {"executions": [{"id": "b", "cause": "node-lost"}]}]), "P4: b went from node-lost"),
        (case(JOURNAL.replace("done 1:1000000", "done")), "P4: it succeeded"),
        (case(JOURNAL + "3000000 0 c resumed 1:1000000 2:1000000"), "P4: epoch 3000000 resumed from ['2:1000000']"),
        (case(JOURNAL + "2000000 1 b resumed"), "different checkpoints"),
        (case(JOURNAL.replace("2000000", "3000000")), "P5: 2 times resubmit"),
        (case(escalations=[{"id": "failed:unknown"}]), "P6: failed:unknown"),
        (case(phase="Failed"), "P6: it had failed"),
        (case(conditions=[]), "P7"),
    ],
)
def test_each_broken_promise_is_named(mistreated, words):
    assert any(words in fault for fault in broken_promises(mistreated))
