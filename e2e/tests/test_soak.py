"""A short soak, with each kind of fault but Slurm's. `make soak` runs a long one, with Slurm and a bucket."""

import pytest

from soak.lost_time import by_journal, by_status
from soak.run import WEIGHTS, Soak
from soak.verdict import broken_promises, moves_with_a_checkpoint


@pytest.mark.disruptive
def test_jobs_keep_their_promises_through_each_kind_of_fault(own_space, operator, nodes):
    soak = Soak(own_space, operator.start(), seed=1)

    for fault in soak.schedule(len(WEIGHTS)):
        soak.inject(fault)
    cases = soak.cases()

    assert {name: faults for name, case in cases.items() if (faults := broken_promises(case))} == {}
    assert moves_with_a_checkpoint(cases.values())["on-demand"]
    # With so few losses, neither the rounding to whole seconds nor what a cut-off node hides averages out.
    seen = [case for case in cases.values() if not case.cut_off]
    losses = sum(e["cause"] != "none" for case in seen for e in case.executions)
    true = sum(map(by_journal, seen))
    assert sum(map(by_status, seen)) == pytest.approx(true, rel=0.05, abs=1.5 * losses)
