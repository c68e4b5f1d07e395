"""A short soak, with each kind of fault. `make soak` runs a long one."""

import pytest

from soak.lost_time import by_journal, by_status
from soak.run import WEIGHTS, Soak
from soak.verdict import broken_promises


@pytest.mark.disruptive
def test_jobs_keep_their_promises_through_each_kind_of_fault(own_space, operator, nodes):
    soak = Soak(own_space, operator.start(), seed=1)

    for fault in soak.schedule(len(WEIGHTS)):
        soak.inject(fault)
    cases = soak.cases()

    assert {name: faults for name, case in cases.items() if (faults := broken_promises(case))} == {}
    assert any(len(case.statuses[-1]["executions"]) > 1 for case in cases.values())
    # With so few losses, the rounding to whole seconds does not average out.
    losses = sum(e["cause"] != "none" for case in cases.values() for e in case.statuses[-1]["executions"])
    true = sum(map(by_journal, cases.values()))
    assert sum(map(by_status, cases.values())) == pytest.approx(true, rel=0.05, abs=1.5 * losses)
