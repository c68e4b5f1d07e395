"""nodeSilentAfter on real kubelets and their Leases, and what an outage of the API server does to running jobs."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, causes, resubmit, sh
from harness.outage import api_server_away
from harness.policy import denying
from harness.waiting import until

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
SILENT = {"nodeSilentAfter": "20s", "rules": [resubmit("node-lost")]}
HOSTNAME = "kubernetes.io/hostname"


def preferring(node):
    term = {"weight": 100, "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}}
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}


def nodes_of(job, submission):
    pods = (pod for pod in job.pods() if pod["metadata"]["labels"]["dispatch-operator.dev/submission"] == submission)
    return [pod["spec"].get("nodeName") for pod in pods]


def ready_condition(kube, node):
    return next(c for c in kube.get(f"/api/v1/nodes/{node}")["status"]["conditions"] if c["type"] == "Ready")


@contextmanager
def renewals_refused(kube, node):
    """The sandbox's kubelets also report their status often, so the node stays Ready."""
    path, labels = f"{LEASES}/{node}", {"renewals": "refused"}
    until(lambda: kube.request("GET", path).ok, f"{node} to have a Lease")
    kube.call("PATCH", path, {"metadata": {"labels": labels}})
    with denying(kube, "UPDATE", "leases", labels, lambda: kube.request("PUT", path, kube.get(path), dryRun="All")):
        yield datetime.fromisoformat(kube.get(path)["spec"]["renewTime"])


@pytest.mark.disruptive
def test_a_silent_node_is_lost_while_it_is_ready_and_avoided_until_it_is_back(kube, own_space, operator, nodes):
    operator.start()
    movable = own_space.run(sh(AWAIT_GO), pod_spec=preferring("node-2"), **SILENT)
    pinned = own_space.run(sh(AWAIT_GO), node="node-2", **SILENT)
    patient = own_space.run(sh(AWAIT_GO), node="node-2")
    batch = Batch(own_space, SILENT | {"pod_spec": preferring("node-2")}, sweep=sweep(1, "sleep 600"))
    task = until(lambda: batch.jobs() and batch.job(0), "the batch's job")
    for job in (movable, pinned, patient, task):
        job.reaches("Running")
    ready = ready_condition(kube, "node-2")["lastTransitionTime"]

    with renewals_refused(kube, "node-2") as last_renewal:
        for job in (movable, task):
            status = job.until(lambda s: causes(s) == ["node-lost", None] and s["phase"] == "Running", "the rerun")
            assert nodes_of(job, "2") == ["node-1"]
        lost = status["executions"][0]
        assert "node-2 has not renewed its Lease" in lost["detail"]
        assert abs(datetime.fromisoformat(lost["endedAt"]) - last_renewal) < timedelta(seconds=5)
        assert ready_condition(kube, "node-2")["lastTransitionTime"] == ready
        pinned.says("It avoids node-2")

    pinned.has_run(2)
    for job in (movable, pinned, patient):
        job.go()
    assert causes(movable.ends("none")) == ["node-lost", "none"]
    assert causes(pinned.ends("none")) == ["node-lost", "no-capacity", "none"]
    assert causes(patient.ends("none")) == ["none"]


@pytest.mark.disruptive
def test_a_rank_that_exits_over_a_cut_off_peer_ends_as_node_lost_and_nothing_waits_for_the_peer(space, nodes):
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}
    exits = 'if [ "$DISPATCH_EPOCH" = 1000000 ]; then ' + AWAIT_GO + '; [ "$NODE" = node-1 ] && exit 1; sleep 600; fi'
    manifest = space.manifest(
        sh(exits), nodes=2, nodeLostAfter="1h", pod_spec={"topologySpreadConstraints": [spread]}, **SILENT
    )
    pod = manifest["spec"]["pod"]["spec"]
    pod["containers"][0]["env"] = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    spread["labelSelector"] = {"matchLabels": {"dispatch-operator.dev/job": manifest["metadata"]["name"]}}
    job = space.create(manifest)
    job.has_run(2)

    nodes.partition("node-2")
    job.go()

    status = job.reaches("Succeeded")
    assert causes(status) == ["node-lost", "none"]
    assert status["executions"][0]["node"] == "node-2"
    assert nodes_of(job, "2") == ["node-1", "node-1"]
    assert "node-2" in nodes_of(job, "1")


def test_without_the_right_to_list_leases_a_job_says_so_and_runs_as_before(own_space, operator, proxy):
    refused = proxy.add("GET", "kube-node-lease", times=float("inf"), answer=(403, {"message": "forbidden"}))
    operator.start()
    own_space.run(sh("true")).ends("none")
    assert refused.caught == []

    job = own_space.run(sh(AWAIT_GO), **SILENT)

    job.says("nodeSilentAfter has no effect: the operator may not list and watch Leases in kube-node-lease")
    job.go()
    assert causes(job.ends("none")) == ["none"]


@pytest.mark.disruptive
def test_an_api_server_outage_of_two_minutes_loses_no_execution(kube, own_space, operator, nodes):
    operator.start()
    settings = ({}, {"nodeSilentAfter": "20s"})
    jobs = [own_space.run(sh(AWAIT_GO), node=node, **more) for node in nodes.nodes for more in settings]
    for job in jobs:
        job.reaches("Running")

    with api_server_away(nodes):
        time.sleep(120)
    back = datetime.now(UTC)

    def outlasted_every_deadline():
        renewals = [datetime.fromisoformat(lease["spec"]["renewTime"]) for lease in kube.items(LEASES)]
        ready = all(ready_condition(kube, node)["status"] == "True" for node in nodes.nodes)
        return ready and min(renewals) > back + timedelta(seconds=35)

    until(outlasted_every_deadline, "the nodes to be well for longer than nodeLostAfter", 180)
    for job in jobs:
        job.go()
    for job in jobs:
        assert causes(job.ends("none")) == ["none"]
        assert len(job.runs()) == 1
