"""Jobs that are admitted through a queue, on plain pods and on both of Kubeflow's kinds."""

import pytest
import yaml

from harness.jobs import AWAIT_GO, causes, resubmit, sh
from harness.manual import CHECKOUT
from harness.upstream import PARENTS, QUEUES, condition, log_of, on, parents, parents_path, workloads
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

ADMISSION_GATES = "kueue.x-k8s.io/admission-gated-by"
SAVE_ON_TERM = f"trap 'exit 0' TERM; {AWAIT_GO}"
EVERY_KIND = pytest.mark.parametrize("kind", ["pods", *PARENTS])


def holding_quota(space, queue):
    return [w for w in workloads(space, queue) if condition(w, "Admitted") and not condition(w, "Finished")]


def workload_path(space, queue):
    return f"{QUEUES}/namespaces/{space.name}/workloads/{workloads(space, queue)[0]['metadata']['name']}"


@EVERY_KIND
def test_ranks_are_admitted_together_once_a_failed_job_has_given_its_quota_back(served, queues, kind):
    queue = queues.add(served, pods=2)
    first = served.run(sh(f"{AWAIT_GO}; echo last words; exit 1"), queue=queue, **on(kind))
    first.has_run(1)

    job = served.run(sh("true"), nodes=2, queue=queue, **on(kind))

    status = job.says("insufficient unused quota for pods")
    assert (status["phase"], job.runs()) == ("Queued", [])
    assert f"queue {queue}" in status["message"]
    assert "waitForPodsReady" in status["plan"]["summary"][-1]
    first.go()
    job.ends("none")
    assert job.runs() == [(1_000_000, 0), (1_000_000, 1)]
    until(lambda: not holding_quota(served, queue), "the quota to be free")
    first.ends("non-zero-exit")
    assert log_of(first) == "last words\n"


@EVERY_KIND
def test_a_wait_in_the_queue_ends_at_the_queue_limit_and_leaves_nothing(served, queues, kind):
    queue = queues.add(served, pods=1)
    job = served.run(["true"], nodes=2, queue=queue, queueLimit="7s", launchLimit="5s", **on(kind))

    assert "quota for pods" in job.ends("no-capacity")["outcome"]["detail"]

    until(lambda: not job.pods() and not workloads(served, queue), "its pods and its Workload to go", timeout=15)


@EVERY_KIND
def test_a_job_of_higher_priority_preempts_and_the_loser_runs_again_as_a_new_execution(served, queues, kind):
    queue, priority = queues.add(served, pods=2), queues.urgent()
    job = served.run(sh(SAVE_ON_TERM), nodes=2, queue=queue, rules=[resubmit("preempted")], **on(kind))
    job.has_run(2)

    served.run(["true"], queue=queue, priority=priority, **on(kind)).ends("none")
    job.go()

    status = job.ends("none")
    assert causes(status) == ["preempted", "none"]
    assert "Kueue stopped it (Preempted)" in status["executions"][0]["detail"]
    assert job.runs() == [(epoch, rank) for epoch in (1_000_000, 2_000_000) for rank in (0, 1)]


@EVERY_KIND
def test_an_administrators_eviction_is_not_retried_as_a_preemption(served, queues, kind):
    names = [queues.add(served, pods=1) for _ in range(3)]
    rules = [resubmit("preempted", "unknown")]
    jobs = [served.run(sh(SAVE_ON_TERM), queue=queue, rules=rules, **on(kind)) for queue in names]
    for job in jobs:
        job.has_run(1)

    drain = {"spec": {"stopPolicy": "HoldAndDrain"}}
    served.kube.call("PATCH", workload_path(served, names[0]), {"spec": {"active": False}})
    served.kube.call("PATCH", f"{QUEUES}/clusterqueues/{names[1]}", drain)
    served.kube.call("PATCH", f"{QUEUES}/namespaces/{served.name}/localqueues/{names[2]}", drain)

    for job, reason in zip(jobs, ("Deactivated", "ClusterQueueStopped", "LocalQueueStopped"), strict=True):
        assert f"({reason})" in job.ends("cancelled")["outcome"]["detail"]
        assert len(job.runs()) == 1


@EVERY_KIND
def test_kueues_own_time_limit_is_a_time_limit(served, queues, kind):
    limit = {"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "20"}}}

    job = served.run(sh(SAVE_ON_TERM), queue=queues.add(served, pods=1), pod=limit, **on(kind))

    assert "MaximumExecutionTimeExceeded" in job.ends("time-limit")["outcome"]["detail"]


@EVERY_KIND
def test_a_job_waits_for_its_admission_check_and_has_no_capacity_once_that_is_withdrawn(served, queues, kind):
    def answer(queue, state):
        change = {"op": "replace", "path": "/status/admissionChecks/0/state", "value": state}
        served.kube.call("PATCH", f"{workload_path(served, queue)}/status", [change])

    names = [queues.add(served, pods=1, **queues.admission_check()) for _ in range(2)]
    jobs = [served.run(sh(SAVE_ON_TERM), queue=queue, **on(kind)) for queue in names]
    for job, queue in zip(jobs, names, strict=True):
        job.says("is Pending")
        assert job.runs() == []
        answer(queue, "Ready")

    for job, queue, state in zip(jobs, names, ("Retry", "Rejected"), strict=True):
        job.has_run(1)
        answer(queue, state)

    for job, reason in zip(jobs, ("AdmissionCheck", "DeactivatedDueToAdmissionCheck"), strict=True):
        assert f"({reason})" in job.ends("no-capacity")["outcome"]["detail"]


@pytest.mark.parametrize(("kind", "queued"), [("pods", True), ("TrainJob", True), ("PyTorchJob", False)])
def test_another_entry_holds_the_job_until_its_holder_removes_it(served, queues, kind, queued):
    held = {"metadata": {"annotations": {ADMISSION_GATES: "example.com/budget"}}}
    job = served.run(sh("true"), pod=held, **on(kind), **({"queue": queues.add(served, pods=1)} if queued else {}))
    (target,) = until(lambda: job.pods() if kind == "pods" else parents(job, kind), "its object")
    name = target["metadata"]["name"]
    path = f"{served.core}/pods/{name}" if kind == "pods" else f"{parents_path(served, kind)}/{name}"

    escalation = job.escalation(f"admin-held:{served.name}/{name}")

    job.answer("ack", "a-pass-over-the-job")
    entries = served.kube.get(path)["metadata"]["annotations"][ADMISSION_GATES]
    assert entries == "example.com/budget,dispatch-operator.dev/gate"
    assert (job.runs(), [pod for pod in job.pods() if "nodeName" in pod["spec"]]) == ([], [])
    served.kube.call("PATCH", path, {"metadata": {"annotations": {ADMISSION_GATES: "dispatch-operator.dev/gate"}}})
    status = job.ends("none")
    assert [(e["id"], e["committedAt"]) for e in status["escalations"]] == [
        (escalation["id"], escalation["committedAt"])
    ]
    assert (len(job.runs()), len(job.events(type="Warning"))) == (1, 1)


def test_with_the_operator_down_a_preempted_and_resumed_trainjob_never_runs_twice(
    upstream, queues, own_space, operator
):
    queue = queues.add(upstream.serve(own_space), pods=2)
    operator.start()
    job = own_space.run(sh(SAVE_ON_TERM), nodes=2, queue=queue, rules=[resubmit("preempted")], **on("TrainJob"))
    job.has_run(2)
    operator.kill()
    (before,), first = parents(job, "TrainJob"), {pod["metadata"]["uid"] for pod in job.pods()}

    labels = {"kueue.x-k8s.io/queue-name": queue, "kueue.x-k8s.io/priority-class": queues.urgent()}
    spec = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "busybox", "command": ["true"]}]}
    own_space.kube.call(
        "POST", f"{own_space.core}/pods", {"metadata": {"name": "urgent", "labels": labels}, "spec": spec}
    )

    def remade():
        return [pod for pod in job.pods() if pod["metadata"]["uid"] not in first]

    until(lambda: len(remade()) == 2, "the TrainJob to be resumed")
    assert parents(job, "TrainJob")[0]["metadata"]["uid"] == before["metadata"]["uid"]
    assert all({"name": "dispatch-operator.dev/gate"} in pod["spec"]["schedulingGates"] for pod in remade())
    operator.start()
    job.has_run(4)
    job.go()

    assert causes(job.ends("none")) == ["preempted", "none"]
    assert job.runs() == [(epoch, rank) for epoch in (1_000_000, 2_000_000) for rank in (0, 1)]


def test_what_kueue_does_not_manage_never_runs_outside_its_queue(upstream, own_space, operator):
    operator.start()
    pods, pytorch = (own_space.run(sh("true"), queue="q", launchLimit="2s", **on(k)) for k in ("pods", "PyTorchJob"))

    assert "Kueue did not take the pod" in pods.ends("launch-failed")["outcome"]["detail"]
    assert "Kueue has made no Workload" in pytorch.ends("launch-failed")["outcome"]["detail"]
    assert pods.runs() + pytorch.runs() == []


def test_the_example_runs(served, queues):
    manifest = yaml.safe_load((CHECKOUT / "examples" / "kubeflow.yaml").read_text())
    manifest["spec"]["queue"] = queues.add(served, pods=2)
    job = served.create(manifest)

    job.ends("none")

    assert log_of(job, 1).startswith("rank 1 of 2")


@pytest.mark.disruptive
@pytest.mark.parametrize(
    "limits", [{"nodeLostAfter": "2s"}, {"nodeLostAfter": "1h", "nodeSilentAfter": "20s"}], ids=["not-ready", "silent"]
)
def test_e10_e13_a_dead_node_is_the_cause_and_keeps_no_quota(served, queues, nodes, limits):
    # Ranks that mind the cut run on, and the others exit 1 at once, as if over a broken connection.
    script = f"[ $DISPATCH_EPOCH = 2000000 ] && exit 0; [ $NODE = node-2 ] && exec sleep 1000; {AWAIT_GO}; exit 1"
    jobs = []
    for kind in ("pods", *PARENTS):
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"spread": kind}}}
        apart = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
        manifest = served.manifest(
            sh(script),
            nodes=2,
            queue=queues.add(served, pods=2),
            rules=[resubmit("node-lost", avoidNodes=True)],
            pod={"metadata": {"labels": {"spread": kind}}},
            pod_spec={"affinity": {"podAntiAffinity": apart}},
            **limits,
            **on(kind),
        )
        node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        manifest["spec"]["pod"]["spec"]["containers"][0]["env"] = [node]
        jobs.append(job := served.create(manifest))
        job.has_run(2)
        assert {pod["spec"]["nodeName"] for pod in job.pods()} == {"node-1", "node-2"}

    nodes.partition("node-2")
    for job in jobs:
        job.go()

    for job in jobs:
        status = job.reaches("Succeeded")
        assert (causes(status), status["executions"][0]["node"]) == (["node-lost", "none"], "node-2")
    nodes.heal("node-2")
    for job in jobs:
        job.settles()
