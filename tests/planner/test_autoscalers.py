"""What a rank's pod tells Karpenter and the cluster autoscaler."""

import pytest

from planner.planning import planned
from planner.ranks import KINDS, annotations, on

KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("own", "expected", "noted"),
    [
        ({}, ("true", "false"), []),
        ({KARPENTER: "true", AUTOSCALER: "false"}, ("true", "false"), []),
        ({KARPENTER: "false"}, (None, "false"), [KARPENTER]),
        ({KARPENTER: "30m", AUTOSCALER: "true"}, ("30m", "true"), [KARPENTER, AUTOSCALER]),
        ({KARPENTER: "yes"}, ("yes", "false"), [KARPENTER]),
    ],
)
def test_a_rank_is_not_evicted_to_save_a_node_unless_its_job_says_so_and_then_the_plan_does(kind, own, expected, noted):
    fields = {"pod": {"metadata": {"annotations": own}}} if own else {}

    given, summary = annotations(kind, fields), " ".join(planned(on(kind) | fields).summary)

    assert (given.get(KARPENTER), given.get(AUTOSCALER)) == expected
    assert [key for key in (KARPENTER, AUTOSCALER) if key in summary] == noted
