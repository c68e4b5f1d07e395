"""How real pods end, and the cause that each ending gets."""

import pytest

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, causes, holds, resubmit, sh
from harness.waiting import until

EAT_MEMORY = "dd if=/dev/zero of=/dev/null bs=200M count=1"
SAVE_ON_TERM = f"trap 'exit 0' TERM; {AWAIT_GO}"
SMALL = {"memory": "32Mi"}


def test_e1_a_child_killed_for_memory_is_out_of_memory_though_its_shell_exits_0(space):
    job = space.run(sh(f"{EAT_MEMORY}; sleep 0.5; exit 0"), resources=SMALL)

    assert job.ends("out-of-memory")["phase"] == "Failed"


def test_a_groups_other_tasks_run_once_whether_the_kill_takes_one_task_or_the_whole_container(space):
    script = f"[ $DISPATCH_TASK_INDEX.$DISPATCH_EPOCH != 1.1000000 ] || {EAT_MEMORY}"
    template = {"rules": [resubmit("out-of-memory")], "resources": SMALL}
    batch = Batch(space, template, sweep=sweep(3, script), groupSize=0, shuffle=False)

    batch.reaches("Succeeded")

    assert batch.runs() == {0: 1, 1: 2, 2: 1}
    assert causes(batch.job(0).status) == ["out-of-memory", "none"]


def test_e2_exit_137_alone_is_a_non_zero_exit_and_calls_a_person(space):
    job = space.run(sh("echo last words; exit 137"))

    status = job.ends("non-zero-exit")

    (execution,) = status["executions"]
    assert execution["exitCode"] == 137
    assert execution["detail"].endswith("last words")
    escalation = job.escalation("failed:non-zero-exit")
    assert escalation["committedAt"] == status["outcome"]["at"]
    assert holds(status, "Escalated")
    assert [event["message"].split(": ")[0] for event in job.events(type="Warning")] == ["failed:non-zero-exit"]
    assert job.log() == "last words\n"


def test_e3_a_preempted_pod_that_exits_0_is_preempted_and_runs_again(space, one_slot):
    slot, priority = one_slot
    grace = {"terminationGracePeriodSeconds": 20}
    job = space.run(sh(SAVE_ON_TERM), resources=slot, pod_spec=grace, rules=[resubmit("preempted")])
    job.has_run(1)

    space.run(["true"], resources=slot, priority=priority).ends("none")
    job.go()

    assert causes(job.ends("none")) == ["preempted", "none"]
    assert job.runs() == [(1_000_000, 0), (2_000_000, 0)]


@pytest.mark.parametrize("native", [False, True])
def test_e4_a_sidecar_is_stopped_when_main_succeeds_and_the_log_stays(space, native):
    sidecar = {"name": "sidecar", "image": "busybox", "command": ["sleep", "1000"]}
    template = {"initContainers": [sidecar | {"restartPolicy": "Always"}]} if native else {"containers": [sidecar]}
    job = space.run(sh("echo done"), pod_spec=template)

    job.ends("none")

    until(lambda: job.pods()[0]["status"]["phase"] in ("Succeeded", "Failed"), "the sidecar to stop")
    assert job.log() == "done\n"


def test_e5_a_failed_init_container_is_named(space):
    job = space.run(
        sh("true"), pod_spec={"initContainers": [{"name": "fetch", "image": "busybox", "command": ["false"]}]}
    )

    assert "init container fetch" in job.ends("launch-failed")["outcome"]["detail"]
    assert job.runs() == []


def test_a_missing_program_is_a_failed_launch(space):
    assert "no-such-program" in space.run(["no-such-program"]).ends("launch-failed")["outcome"]["detail"]


def test_e6_a_missing_image_shows_at_once_and_fails_at_the_launch_limit(space):
    patient, bounded = (space.run(["true"], image="no-such-image", launchLimit=limit) for limit in ("1h", "12s"))

    assert patient.says("no-such-image")["phase"] == "Queued"
    assert "no-such-image" in bounded.ends("launch-failed")["outcome"]["detail"]
    patient.delete()


def test_e7_a_request_that_fits_no_node_shows_at_once_and_fails_at_the_queue_limit(space):
    patient, bounded = (space.run(["true"], resources={"cpu": 900}, queueLimit=limit) for limit in ("1h", "4s"))

    assert patient.says("Insufficient cpu")["phase"] == "Queued"
    assert "Insufficient cpu" in bounded.ends("no-capacity")["outcome"]["detail"]
    patient.delete()


def test_e8_a_peer_killed_for_memory_outranks_the_exit_that_it_causes(space):
    script = f"""
        [ $DISPATCH_EPOCH = 2000000 ] && exit 0
        if [ $DISPATCH_RANK = 0 ]; then nc -l -p 9000 -e cat; exit 1; fi
        until nc $DISPATCH_LEADER 9000 -e sh -c '{EAT_MEMORY}' || [ $? = 137 ]; do sleep 0.2; done; exit 137
    """
    job = space.run(sh(script), nodes=2, resources=SMALL, rules=[resubmit("out-of-memory"), resubmit("non-zero-exit")])

    status = job.ends("none")

    assert (status["executions"][0]["cause"], status["executions"][0]["rank"]) == ("out-of-memory", 1)
    assert status["budgets"] == [{"rule": 0, "spent": 1}]


def test_e9_one_ranks_success_is_not_the_jobs(space):
    job = space.run(sh(f"[ $DISPATCH_RANK = 0 ] || {AWAIT_GO}"), nodes=2)
    until(lambda: [pod["status"]["phase"] for pod in job.pods()] == ["Succeeded", "Running"], "rank 0 to end")

    job.answer("ack", "a-pass-over-the-job")
    assert job.status["phase"] == "Running"
    job.go()

    assert causes(job.ends("none")) == ["none"]


def test_ranks_that_we_stop_are_not_failures(space):
    job = space.run(sh(f"[ $DISPATCH_RANK = 0 ] && exec sleep 1000; {AWAIT_GO}; exit 3"), nodes=2)
    job.has_run(2)
    job.go()

    (execution,) = job.ends("non-zero-exit")["executions"]

    assert (execution["rank"], execution["exitCode"]) == (1, 3)
    assert [pod["metadata"]["name"][-2:] for pod in job.pods() if "deletionTimestamp" not in pod["metadata"]] == ["-1"]


def test_a_pod_that_someone_deletes_ends_as_unknown_even_if_it_exits_0(space):
    job = space.run(sh(SAVE_ON_TERM), pod_spec={"terminationGracePeriodSeconds": 20})
    job.has_run(1)

    space.kube.call("DELETE", job.pod_path())

    assert "deleted" in job.ends("unknown")["outcome"]["detail"]


def test_the_time_limit_ends_an_execution(space):
    job = space.run(sh("echo working; sleep 1000"), timeLimit="3s")

    assert job.ends("time-limit")["executions"][0]["detail"].endswith("working")


def test_the_kubelet_keeps_the_time_limit_while_no_operator_runs(own_space, operator):
    operator.start()
    job = own_space.run(sh("sleep 1000"), timeLimit="6s", launchLimit="10s")
    job.reaches("Running")
    operator.kill()
    until(lambda: job.pods()[0]["status"].get("reason") == "DeadlineExceeded", "the kubelet's deadline")

    operator.start()

    assert causes(job.ends("time-limit")) == ["time-limit"]


def test_a_pod_that_the_kubelet_has_no_room_for_is_no_capacity(space):
    job = space.run(["true"], resources={"cpu": 900})
    job.says("Insufficient cpu")

    binding = {"metadata": {"name": job.pods()[0]["metadata"]["name"]}, "target": {"name": "node-1"}}
    space.kube.call("POST", f"{job.pod_path()}/binding", binding)

    assert "OutOfcpu" in job.ends("no-capacity")["outcome"]["detail"]
