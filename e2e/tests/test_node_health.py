"""A health agent's mark on the node of a failed rank gives the reason node-unhealthy."""

# ruff: noqa: F811

import json

import pytest

from harness.jobs import AWAIT_GO, sh
from slurm.fixtures import hpc, site  # noqa: F401

pytestmark = pytest.mark.disruptive


def test_a_condition_on_the_node_explains_an_exit_that_nothing_else_does(space, kube):
    job = space.run(sh(f"{AWAIT_GO}; exit 1"), node="node-2")
    job.reaches("Running")

    def patch(**condition):
        body = json.dumps({"status": {"conditions": [{"type": "KernelDeadlock", **condition}]}})
        kube.kubectl("patch", "node", "node-2", "--subresource=status", "-p", body)

    patch(status="True", reason="DockerHung")
    try:
        job.go()
        (lost,) = job.ends("non-zero-exit")["executions"]
    finally:
        patch(**{"$patch": "delete"})

    assert (lost["reason"], lost["node"]) == ("node-unhealthy", "node-2")
    assert "condition KernelDeadlock is True: DockerHung" in lost["evidence"]


@pytest.mark.parametrize(("why", "reason"), [("NHC: check_nvsmi failed", "node-unhealthy"), ("new kernel", None)])
def test_a_slurm_node_counts_as_ill_by_the_reason_for_its_drain(site, hpc, why, reason):
    job = hpc.run('until [ -e "$DISPATCH_JOB.go" ]; do sleep 0.2; done; exit 1')
    job.has_run(1)

    site.run("scontrol", "update", "nodename=slurm-[1-2]", "state=drain", f"reason={why}")
    try:
        job.go()
        (lost,) = job.ends("non-zero-exit")["executions"]
    finally:
        site.run("scontrol", "update", "nodename=slurm-[1-2]", "state=resume")

    assert lost.get("reason") == reason
    assert (why in lost.get("evidence", "")) == bool(reason)


def test_an_administrators_own_marks_count(own_space, operator):
    operator.start("--unhealthy-node=label:kubernetes.io/hostname=node-1")

    (lost,) = own_space.run(sh("exit 1"), node="node-1").ends("non-zero-exit")["executions"]

    assert (lost["reason"], lost["node"]) == ("node-unhealthy", "node-1")
