"""The table of marks of ill health, and the objects that they are put on."""

import pytest
import typer
from typer.testing import CliRunner

from dispatch_adapters.kubernetes.pod.finder import PodFinder, PodNaming
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_adapters.slurm import node_health
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.controller.main import app
from dispatch_operator.core.port import JobRef, Search
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.node_health import DEFAULT_NODE_HEALTH, NodeHealth
from harness.chart import render, template

SITE = NodeHealth.parse(["condition:GpuOk=False", "taint:site.io/bad", "label:health=bad", "slurm:bad dimm"])
DEADLOCK = {"type": "KernelDeadlock", "status": "True", "reason": "DockerHung", "message": "task\nblocked\x1b[2J"}


def node(*conditions, taints=(), labels=(), uid="first", created="2030-01-01T00:00:00Z", version=1):
    metadata = {"name": "n", "uid": uid, "resourceVersion": str(version), "creationTimestamp": created}
    usual = [{"type": "DiskPressure", "status": "False"}, {"type": "Ready", "status": "True"}]
    return {
        "metadata": metadata | {"labels": dict(labels)},
        "spec": {"taints": list(taints)},
        "status": {"conditions": [*usual, *conditions]},
    }


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        (node(DEADLOCK), "condition KernelDeadlock is True: DockerHung: task blocked"),
        (node(DEADLOCK | {"status": "False"}), None),
        (node({"type": "KernelReady", "status": "False"}), "condition KernelReady is False"),
        (node({"type": "KernelReady", "status": "Unknown"}), None),
        (node({"type": "GpuOk", "status": "False"}), "condition GpuOk is False"),
        (node(taints=[{"key": "site.io/bad", "value": "79"}]), "taint site.io/bad=79"),
        (node(taints=[{"key": "site.io/bad"}], labels={"health": "bad"}), "taint site.io/bad; label health=bad"),
        (node(labels={"health": "good", "autopilot.ibm.com/gpuhealth": "PASS"}), None),
        (node({"type": "CSPMaintenance", "status": "True"}, taints=[{"key": "karpenter.sh/disrupted"}]), None),
    ],
)
def test_only_the_marks_in_the_table_count(marked, words):
    assert SITE.of_node(NODE_WATCH.trim(marked)) == words


def test_the_defaults_can_be_left_out():
    assert NodeHealth.parse([], defaults=False).of_node(node(DEADLOCK)) is None


def test_in_slurm_the_reason_tells_ill_health_from_maintenance():
    listed = (
        "a|drained|NHC: check_fs\nb|draining*|Bad DIMM | 3\nc|drained|for Rebecca\nd|down*|Not responding\ne|fail|x\n"
    )

    assert node_health.parse(listed, SITE) == {
        "a": "Slurm has it as drained: NHC: check_fs",
        "b": "Slurm has it as draining: Bad DIMM | 3",
        "e": "Slurm has it as fail: x",
    }


async def test_a_pod_keeps_the_mark_of_its_deleted_node_and_does_not_get_that_of_the_next():
    cluster = Cluster(None, node_health=DEFAULT_NODE_HEALTH)
    finder = PodFinder(cluster, lambda key: None, PodNaming(lambda job, pod: (1, 1, 0), lambda job, entry: entry.name))
    metadata = {"namespace": "ns", "name": "p", "uid": "p", "resourceVersion": "1", "labels": {JOB_LABEL: "job"}}
    running = [{"name": "main", "state": {"running": {"startedAt": "2030-01-01T00:00:06Z"}}}]
    status = {"startTime": "2030-01-01T00:00:05Z", "containerStatuses": running}
    cluster.cache(POD_WATCH).put({"metadata": metadata, "spec": {"nodeName": "n"}, "status": status})

    async def seen(document):
        cluster.cache(NODE_WATCH).put(document)
        (pod,), _ = await finder.find(JobRef("ns", "job", "uid"), Search())
        return pod.object

    first = await seen(node(labels={"autopilot.ibm.com/gpuhealth": "ERR"}))
    second = await seen(node(DEADLOCK, uid="second", created="2030-01-01T00:09:00Z", version=2))

    assert first.unreachable_since is None
    assert first.unhealthy == second.unhealthy == (("n", "label autopilot.ibm.com/gpuhealth=ERR"),)


@pytest.mark.parametrize("mark", ["KernelDeadlock", "condition:A", "condition:A=true", "taint:a:NoSchedule", "slurm:"])
def test_a_wrong_mark_is_refused_by_the_operator_and_by_the_chart(mark):
    done = CliRunner().invoke(app, ["run", f"--unhealthy-node={mark}"])

    assert done.exit_code == 2
    assert mark in done.output
    assert "unhealthyNodes" in template({"unhealthyNodes": {"marks": [mark]}}, check=False).stderr


def test_the_chart_passes_the_table_on():
    marks = ["condition:site.io/GpuOk=False", "taint:a/b=c", "label:d", 'slurm:bad "dimm": 3']
    (deployment,) = (d for d in render(unhealthyNodes={"defaults": False, "marks": marks}) if d["kind"] == "Deployment")
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]

    taken = typer.main.get_command(app).commands["run"].make_context("run", arguments).params

    assert (list(taken["unhealthy_node"]), taken["default_unhealthy_nodes"]) == (marks, False)
    assert len(NodeHealth.parse(marks, defaults=False).marks) == 4
