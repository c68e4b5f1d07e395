"""What a node autoscaler would find on the real pods. The tests play its part."""

import pytest

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, causes, resubmit, sh, unique
from harness.upstream import PARENTS, on, pod_of
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

KINDS = ("pods", *PARENTS)
KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"


def protection(job):
    annotations = until(lambda: pod_of(job), "a pod")["metadata"]["annotations"]
    return annotations.get(KARPENTER), annotations.get(AUTOSCALER)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rank_is_protected_from_scale_down_unless_its_job_says_otherwise(served, kind):
    movable = {"pod": {"metadata": {"annotations": {KARPENTER: "false", AUTOSCALER: "true"}}}}
    jobs = [served.run(sh(AWAIT_GO), **on(kind), **fields) for fields in ({}, movable)]
    batch = Batch(served, on(kind), sweep=sweep(1, "sleep 600"))
    jobs += until(batch.jobs, "the batch's job").values()

    assert [protection(job) for job in jobs] == [("true", "false"), (None, "true"), ("true", "false")]

    for one in (*jobs[:2], batch):
        one.delete()


@pytest.fixture
def dead_node(kube, room):
    """A node that takes only the test's pods, and is not Ready. Gives its name, and what a pod needs to get on it."""
    name, selector = unique("dead"), room.label("node-1")
    room.label("node-1", None)
    status = {"capacity": {"pods": "9"}, "conditions": [{"type": "Ready", "status": "False"}]}
    status["conditions"][0]["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    spec = {"taints": [{"key": name, "effect": "NoSchedule"}]}
    kube.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": selector}, "spec": spec, "status": status})
    yield name, {"nodeSelector": selector, "tolerations": [{"operator": "Exists"}]}
    kube.request("DELETE", f"/api/v1/nodes/{name}")


def named_by(job, submission):
    """The nodes in the affinity of the submission's pod, once that has been found unschedulable."""
    job.until(
        lambda s: s["submissions"][-1]["number"] == submission and "nodes are available" in s["message"], "a wait"
    )
    affinity = pod_of(job)["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    return [node for term in terms for field in term["matchFields"] for node in field["values"]]


@pytest.mark.disruptive
def test_a_pod_that_waits_stops_naming_an_avoided_node_once_that_is_deleted(served, dead_node, room):
    (node, only_there), rules = dead_node, [resubmit("node-lost", avoidNodes=True)]
    jobs = [served.run(sh("true"), rules=rules, nodeLostAfter="1s", pod_spec=only_there, **on(kind)) for kind in KINDS]
    for job in jobs:
        job.until(lambda status: status.get("submissions"), "a submission")
    assert [named_by(job, 2) for job in jobs] == [[node]] * 3

    served.kube.call("DELETE", f"/api/v1/nodes/{node}")

    assert [named_by(job, 3) for job in jobs] == [[]] * 3
    room.label("node-1")
    for job in jobs:
        assert causes(job.reaches("Succeeded")) == ["node-lost", "no-capacity", "none"]
        assert job.runs() == [(3_000_000, 0)]
