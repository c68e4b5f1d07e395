"""The same jobs as on pods, with the same causes, as a TrainJob and as a PyTorchJob."""

import json
import subprocess

import pytest

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, Job, attempt_states, causes, resubmit, sh, unique
from harness.text import AWKWARD
from harness.upstream import PARENTS, log_of, on, parents, parents_path, pod_of
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

EAT_MEMORY = "dd if=/dev/zero of=/dev/null bs=200M count=1"
SMALL = {"memory": "32Mi"}


@pytest.fixture(params=PARENTS)
def kind(request):
    return request.param


def test_ranks_meet_where_torchrun_would_and_the_parent_stays_with_their_logs(served, kind):
    script = f"""
        echo $PET_NODE_RANK/$PET_NNODES/$PET_NPROC_PER_NODE
        [ $DISPATCH_RANK = 0 ] && exec nc -l -p $PET_MASTER_PORT -e echo hello
        until nc $PET_MASTER_ADDR $PET_MASTER_PORT </dev/null 2>&1 | grep hello; do sleep 0.2; done
        {AWAIT_GO}
    """
    job = served.run(sh(script), f"9.{unique('s8')}.{'x' * 240}"[:200], nodes=2, **on(kind))
    until(lambda: (pod_of(job, 0) or {}).get("status", {}).get("phase") == "Succeeded", "rank 0 to end")

    job.answer("ack", "a-pass-over-the-job")
    assert job.status["phase"] == "Running", "E9: one rank's success is not the job's"
    job.go()

    assert causes(job.ends("none")) == ["none"]
    assert job.runs() == [(1_000_000, 0), (1_000_000, 1)]
    assert [log_of(job, rank).split() for rank in (0, 1)] == [["0/2/1"], ["1/2/1", "hello"]]
    (parent,) = parents(job, kind)
    assert {"Complete", "Succeeded"} & {c["type"] for c in parent["status"]["conditions"] if c["status"] == "True"}
    job.delete()
    until(lambda: not job.pods() and not parents(job, kind), "the job's objects to go with it")


def test_t1_text_arrives_byte_for_byte(served, kind):
    env, folder = {f"V{index}": text for index, text in enumerate(AWKWARD)}, "/tmp/it's $(new) $$"
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"
    job = served.run(
        ["python3", "-c", program, *AWKWARD], image="python:sandbox", env=env, workingDir=folder, **on(kind)
    )
    job.ends("none")

    arguments, environment, started_in = json.loads(log_of(job))

    assert (arguments, started_in) == (AWKWARD, folder)
    assert environment.items() >= env.items()


def test_e1_e6_e7_and_the_limits_give_the_causes_that_they_give_on_pods(served, kind):
    expected = [
        ("out-of-memory", "memory", sh(f"{EAT_MEMORY}; sleep 0.5; exit 0"), {"resources": SMALL}),
        ("launch-failed", "no-such-image", ["true"], {"image": "no-such-image", "launchLimit": "12s"}),
        ("no-capacity", "Insufficient cpu", ["true"], {"resources": {"cpu": 900}, "queueLimit": "12s"}),
        ("time-limit", "working", sh("echo working; sleep 1000"), {"timeLimit": "3s"}),
    ]
    jobs = [served.run(command, **fields, **on(kind)) for _, _, command, fields in expected]

    for job, (cause, words, _, _) in zip(jobs, expected, strict=True):
        assert words in job.ends(cause)["executions"][0]["detail"]


def test_e2_a_failed_rank_is_the_cause_and_not_the_peer_that_is_stopped_for_it(served, kind):
    script = f"[ $DISPATCH_RANK = 0 ] && exec sleep 1000; {AWAIT_GO}; echo last words; exit 137"
    job = served.run(sh(script), nodes=2, **on(kind))
    job.has_run(2)
    job.go()

    (execution,) = job.ends("non-zero-exit")["executions"]

    assert (execution["rank"], execution["exitCode"]) == (1, 137)
    assert execution["detail"].endswith("last words")
    assert log_of(job, 1) == "last words\n"


def test_e3_an_evicted_rank_that_exits_0_is_preempted_and_resumes_from_its_checkpoint(served, kind):
    script = f"""
        helper="$DISPATCH_HELPERS/dispatch-checkpoint"
        [ -n "$($helper resume)" ] && exit 0
        trap 'touch $DISPATCH_CHECKPOINT_DIR/1; $helper publish 1 $DISPATCH_CHECKPOINT_DIR/1; exit 0' TERM
        touch /mnt/shared/$DISPATCH_JOB.ready; {AWAIT_GO}
    """
    fields = {"checkpoint": {"volume": "shared"}, "pod_spec": {"terminationGracePeriodSeconds": 20}}
    job = served.run(sh(script), rules=[resubmit("preempted")], **fields, **on(kind))
    until((served.shared / f"{job.name}.ready").exists, "the trap")

    served.evict(pod_of(job)["metadata"]["name"])

    assert causes(job.ends("none")) == ["preempted", "none"]
    assert job.runs() == [(1_000_000, 0), (2_000_000, 0)]


def test_run_follows_the_output_across_a_recovery_to_the_jobs_own_code(served, kind, tmp_path):
    script = """
        trap 'echo saved; exit 0' TERM; echo start $DISPATCH_EPOCH
        if [ $DISPATCH_EPOCH = 1000000 ]; then sleep 1000 & wait; fi; exit 7
    """
    grace = {"terminationGracePeriodSeconds": 20}
    manifest = served.manifest(sh(script), rules=[resubmit("preempted")], pod_spec=grace, **on(kind))
    (tmp_path / "job.json").write_text(json.dumps(manifest))
    command = ["kubectl-dispatch", "run", "-n", served.name, "-f", tmp_path / "job.json"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, env=served.kube.env, text=True) as run:
        try:
            assert run.stdout.readline() == "start 1000000\n"
            job = Job(served, served.kube.get(f"{served.jobs}/{manifest['metadata']['name']}"))
            served.evict(pod_of(job)["metadata"]["name"])

            assert (run.stdout.read(), run.wait()) == ("saved\nstart 2000000\n", 7)
        finally:
            run.kill()


def test_a_pytorchjobs_pods_ask_istio_for_no_sidecar_unless_the_job_says_otherwise(served):
    inject = "sidecar.istio.io/inject"
    asked = [{}, {"labels": {inject: "true"}}, {"annotations": {inject: "true"}}]
    jobs = [served.run(["true"], pod={"metadata": metadata}, **on("PyTorchJob")) for metadata in asked]

    pods = [job.ends("none") and pod_of(job)["metadata"] for job in jobs]

    seen = [(pod["labels"].get(inject), pod["annotations"].get(inject)) for pod in pods]
    assert seen == [("false", None), ("true", None), (None, "true")]


def test_e4_e5_a_pytorchjobs_sidecar_is_stopped_and_its_failed_init_container_is_named(served):
    sidecar = {"name": "sidecar", "image": "busybox", "command": ["sleep", "1000"]}
    fetch = {"name": "fetch", "image": "busybox", "command": ["false"]}
    with_sidecar = served.run(sh("echo done"), pod_spec={"containers": [sidecar]}, **on("PyTorchJob"))
    with_init = served.run(["true"], pod_spec={"initContainers": [fetch]}, **on("PyTorchJob"))

    with_sidecar.ends("none")

    assert log_of(with_sidecar) == "done\n"
    assert "init container fetch" in with_init.ends("launch-failed")["outcome"]["detail"]


def test_e8_a_peer_killed_for_memory_outranks_the_exit_that_it_causes(served, kind):
    script = f"""
        [ $DISPATCH_EPOCH = 2000000 ] && exit 0
        if [ $DISPATCH_RANK = 0 ]; then nc -l -p 9000 -e cat; exit 1; fi
        until nc $DISPATCH_LEADER 9000 -e sh -c '{EAT_MEMORY}' || [ $? = 137 ]; do sleep 0.2; done; exit 137
    """
    rules = [resubmit("out-of-memory"), resubmit("non-zero-exit")]
    job = served.run(sh(script), nodes=2, resources=SMALL, rules=rules, **on(kind))

    status = job.ends("none")

    assert (status["executions"][0]["cause"], status["executions"][0]["rank"]) == ("out-of-memory", 1)
    assert status["budgets"] == [{"rule": 0, "spent": 1}]


def test_a_restart_puts_each_rank_back_on_its_node_with_a_deadline_for_when_no_operator_runs(served, kind):
    restart = {"causes": ["non-zero-exit"], "action": "restart", "budget": 1}
    script = f"[ $DISPATCH_EPOCH = 1000001 ] && exit 0; {AWAIT_GO}; exit 1"
    job = served.run(sh(script), nodes=2, rules=[restart], timeLimit="1h", **on(kind))
    job.has_run(2)
    first = [pod_of(job, rank)["spec"]["nodeName"] for rank in (0, 1)]
    job.go()

    assert attempt_states(job.ends("none")) == ["Chosen", "Chosen"]

    for rank, node in enumerate(first):
        spec = pod_of(job, rank)["spec"]
        assert (spec["nodeName"], spec["activeDeadlineSeconds"]) == (node, 4500)
        assert f'"values": ["{node}"]' in json.dumps(spec["affinity"])


def test_more_ranks_than_the_record_can_name_each_run_once(served):
    job = served.run(sh("true"), nodes=9, **on("TrainJob"))

    job.ends("none")

    assert job.runs() == [(1_000_000, rank) for rank in range(9)]


def test_a_cancel_or_a_deletion_removes_the_parent_and_a_parent_that_someone_deletes_is_unknown(served, kind):
    cancelled, deleted, robbed = jobs = [served.run(sh("sleep 1000"), **on(kind)) for _ in range(3)]
    for job in jobs:
        job.has_run(1)

    deleted.delete()
    cancelled.patch(cancel=True)
    served.kube.call("DELETE", f"{parents_path(served, kind)}/{parents(robbed, kind)[0]['metadata']['name']}")

    cancelled.ends("cancelled")
    robbed.ends("unknown")
    for job in jobs:
        until(lambda job=job: not job.pods() and not parents(job, kind), "its objects to go")
        assert len(job.runs()) == 1


def test_a_batch_learns_from_its_trainjobs_reports_which_tasks_failed(served):
    task = "[ $DISPATCH_TASK_INDEX != 2 ] || echo weights >/dev/full"
    batch = Batch(served, on("TrainJob"), sweep=sweep(4, task), groupSize=4)

    status = batch.settles()

    assert (status["failedIndexes"], status["tasks"]["succeeded"]) == ("2", 3)
    assert [(failure["tasks"], failure["reason"]) for failure in status["taskFailures"]] == [("2", "disk-full")]
    assert batch.runs() == dict.fromkeys(range(4), 1)


def test_s3_pods_that_the_cluster_refuses_are_a_failed_launch_in_its_words(served):
    job = served.run(["true"], pod_spec={"serviceAccountName": "nobody"}, launchLimit="9s", **on("TrainJob"))

    assert job.says('serviceaccount "nobody" not found')["phase"] == "Queued"

    assert "nobody" in job.ends("launch-failed")["outcome"]["detail"]


def test_a_missing_runtime_is_refused_until_it_is_made_and_a_stock_one_weakens_identity(served):
    name = unique("stock")
    job = served.run(sh("exit 3"), **on("TrainJob", runtime=name))
    refusal = job.says(f"there is no TrainingRuntime {name}")["refusal"]
    assert (refusal["class"], parents(job, "TrainJob")) == ("Unsupported", [])

    pod = {"template": {"spec": {"containers": [{"name": "node", "image": "busybox"}]}}}
    step = {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}, "spec": pod}
    template = {"spec": {"replicatedJobs": [{"name": "node", "template": step}]}}
    runtime = {"apiVersion": PARENTS["TrainJob"], "kind": "TrainingRuntime", "metadata": {"name": name}}
    runtime["spec"] = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": template}
    served.kube.call("POST", parents_path(served, "TrainJob").replace("trainjobs", "trainingruntimes"), runtime)

    status = job.ends("non-zero-exit")
    assert "restartPolicy: OnFailure" in status["plan"]["identityWeakened"]
    assert [execution["exitCode"] for execution in status["executions"]] == [3]


def test_with_the_operator_down_no_deleted_pod_runs_again_and_no_result_is_lost(upstream, own_space, operator):
    upstream.serve(own_space)
    operator.start()
    fields = {"rules": [resubmit("unknown")], **on("PyTorchJob")}
    remade = own_space.run(sh(f"[ $DISPATCH_RANK = 0 ] || {AWAIT_GO}"), nodes=2, **fields)
    running, finished = own_space.run(sh(AWAIT_GO), **fields), own_space.run(sh(AWAIT_GO), **on("TrainJob"))
    for job, ranks in ((remade, 2), (running, 1), (finished, 1)):
        job.has_run(ranks)
    operator.kill()
    finished.go()
    until(lambda: {pod_of(job)["status"]["phase"] for job in (remade, finished)} == {"Succeeded"}, "two ranks to end")

    # Kubeflow makes a pod again only if it goes while it is not running.
    first = pod_of(remade)["metadata"]
    path = f"{own_space.core}/pods/{first['name']}"
    own_space.kube.call("PATCH", path, {"metadata": {"finalizers": None}})
    own_space.kube.call("DELETE", path)
    own_space.kube.call("DELETE", f"{own_space.core}/pods/{pod_of(running)['metadata']['name']}")
    own_space.kube.call("DELETE", parents_path(own_space, "TrainJob"))

    until(lambda: (own_space.kube.get(path) or {"metadata": first})["metadata"]["uid"] != first["uid"], "a new pod")
    until(lambda: "deletionTimestamp" in pod_of(finished)["metadata"], "the TrainJob's pod to be deleted")
    assert own_space.kube.get(path)["spec"]["schedulingGates"] == [{"name": "dispatch-operator.dev/gate"}]
    operator.start()
    for job, ranks in ((remade, 2), (running, 1)):
        job.has_run(2 * ranks)
        job.go()
        assert causes(job.ends("none")) == ["unknown", "none"]
        assert job.runs() == [(epoch, rank) for epoch in (1_000_000, 2_000_000) for rank in range(ranks)]
    assert causes(finished.ends("none")) == ["none"], "S6: the true outcome"
