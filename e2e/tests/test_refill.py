"""A refilled budget on real pods, with steps that are published only on TERM."""

import pytest

from harness.jobs import NOTE_RUN, causes, resubmit, sh
from harness.upstream import PARENTS, on, pod_of

pytest_plugins = ["harness.upstream"]

# The third execution publishes the step that it resumed from.
SAVES_ON_TERM = f"""
cd "$DISPATCH_CHECKPOINT_DIR"
helper=$DISPATCH_HELPERS/dispatch-checkpoint
"$helper" resume
step=$((DISPATCH_EPOCH / 1000000)); [ $step -lt 3 ] || step=2
trap 'sleep 2; touch saved; "$helper" publish $step saved; exit 1' TERM
{NOTE_RUN}
while :; do sleep 1000 & wait; done
"""


def runs(status, number):
    return len(causes(status)) == number and status["phase"] == "Running"


@pytest.mark.parametrize("kind", ["pods", *PARENTS])
def test_a_budget_of_one_lasts_while_each_eviction_publishes_a_higher_step(request, space, kind):
    fields = {"checkpoint": {"volume": "shared"}, **on(kind)}
    if kind != "pods":
        fields["queue"] = request.getfixturevalue("queues").add(request.getfixturevalue("served"), pods=1)
    rule = resubmit("preempted", refill="checkpoint")
    grace = {"terminationGracePeriodSeconds": 30}
    job = space.run(sh(SAVES_ON_TERM), rules=[rule], pod_spec=grace, **fields)

    for number in (1, 2, 3):
        status = job.until(lambda status, n=number: "outcome" in status or runs(status, n), f"execution {number}")
        assert "outcome" not in status, status
        job.has_run(number)
        space.evict(pod_of(job)["metadata"]["name"])

    status = job.ends("preempted")
    assert causes(status) == ["preempted"] * 3
    assert "has spent its budget of 1 since step 2 was published." in status["outcome"]["detail"]
    assert job.events(reason="Refilled")
