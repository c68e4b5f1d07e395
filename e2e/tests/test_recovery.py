"""Rules at work on real pods: budgets, restarts, holds, growth, hangs, dependencies and checkpoints."""

from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from dispatch_operator.api.names import SUBMISSION_LABEL
from harness.jobs import AWAIT_GO, causes, holds, resubmit, sh, unique
from harness.upstream import on
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

CHECKPOINT = {"volume": "shared"}
HELPER = '"$DISPATCH_HELPERS/dispatch-checkpoint"'


def test_exit_codes_pick_the_rule_and_a_spent_budget_fails_the_job(space):
    rules = [resubmit("non-zero-exit", budget=9), resubmit("non-zero-exit", exitCodes=[75], backoff="3s")]
    job = space.run(sh("exit 75"), rules=rules)

    status = job.ends("non-zero-exit")

    assert status["budgets"] == [{"rule": 1, "spent": 1}]
    assert "rule 1 has spent its budget of 1" in status["outcome"]["detail"]
    assert job.runs() == [(1_000_000, 0), (2_000_000, 0)]
    first, second = status["executions"]
    assert datetime.fromisoformat(second["openedAt"]) - datetime.fromisoformat(first["endedAt"]) >= timedelta(seconds=3)


def test_a_restart_runs_on_the_same_nodes_with_a_new_identity(space):
    note_node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    script = f"""
        echo "$DISPATCH_RANK $NODE" >> /mnt/shared/$DISPATCH_JOB.nodes
        {AWAIT_GO}; [ $DISPATCH_RANK = 0 ] || [ $DISPATCH_EPOCH = 1000002 ]
    """
    manifest = space.manifest(sh(script), nodes=2, rules=[resubmit("non-zero-exit", budget=2, action="restart")])
    manifest["spec"]["pod"]["spec"]["containers"][0]["env"] = [note_node]
    job = space.create(manifest)
    job.has_run(2)
    job.go()

    status = job.ends("none")

    assert [execution["epoch"] for execution in status["executions"]] == [1_000_000, 1_000_001, 1_000_002]
    assert len({execution["id"] for execution in status["executions"]}) == 3
    assert len(set((space.shared / f"{job.name}.nodes").read_text().splitlines())) == 2


def test_memory_grows_and_the_failing_node_is_avoided(space):
    rule = resubmit("out-of-memory", avoidNodes=True, grow={"memory": {"percent": 900, "upTo": "256Mi"}})
    job = space.run(sh("dd if=/dev/zero of=/dev/null bs=100M count=1"), resources={"memory": "32Mi"}, rules=[rule])

    assert causes(job.ends("none")) == ["out-of-memory", "none"]

    first, second = (pod["spec"] for pod in job.pods())
    assert second["containers"][0]["resources"]["limits"] == {"memory": "256Mi"}
    assert second["nodeName"] != first["nodeName"]


def test_a_hold_tells_a_person_and_its_own_command_releases_it(space):
    rule = {"causes": ["non-zero-exit"], "action": "hold", "holdFor": "1h"}
    job = space.run(sh("[ $DISPATCH_EPOCH = 2000000 ]"), rules=[rule])
    status = job.until(lambda status: "announcedAt" in status.get("hold", {}), "the hold")
    assert holds(status, "Held")
    assert [event["reason"] for event in job.events(type="Warning")] == ["Held"]
    assert job.answer("release", "another-hold")["result"] == "ignored"

    job.follow(status["message"])

    assert causes(job.ends("none")) == ["non-zero-exit", "none"]


def test_a_shared_checkpoint_turns_a_resubmit_into_a_hold(space):
    script = 'test -e "$DISPATCH_CHECKPOINT_DIR/state" || { touch "$DISPATCH_CHECKPOINT_DIR/state"; exit 1; }'
    job = space.run(sh(script), checkpoint=CHECKPOINT | {"mode": "shared"}, rules=[resubmit("non-zero-exit")])
    status = job.reaches("Held")
    assert "takes effect as hold for 24h" in status["plan"]["summary"][0]

    job.answer("release", status["hold"]["instance"])

    job.ends("none")


@pytest.mark.parametrize("sign", ["echo step", 'echo >> "$DISPATCH_HEARTBEAT"'])
def test_a_job_is_hung_only_once_its_signs_of_life_stop(space, sign):
    quiet = "" if sign == "echo step" else "exec > /dev/null;"
    script = f"{quiet} for i in $(seq 24); do {sign}; sleep 0.5; done; touch /mnt/shared/$DISPATCH_JOB.done; sleep 1000"
    job = space.run(sh(script), hangTimeout="6s")

    job.ends("hung")

    assert (space.shared / f"{job.name}.done").exists()


@pytest.mark.parametrize("limit", ["hangTimeout", "timeLimit"])
def test_v6_a_rank_that_hangs_because_its_child_was_killed_for_memory_is_out_of_memory(space, limit):
    script = "dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 1000"

    space.run(sh(script), resources={"memory": "32Mi"}, **{limit: "6s"}).ends("out-of-memory")


def test_l7_a_crash_loop_slows_down_and_only_the_last_three_executions_keep_their_pods(space):
    job = space.run(sh("echo crashed in $DISPATCH_EPOCH; exit 1"), rules=[resubmit("non-zero-exit", budget=4)])

    executions = job.ends("non-zero-exit")["executions"]

    times = [[datetime.fromisoformat(execution[at]) for at in ("openedAt", "endedAt")] for execution in executions]
    waits = [(opened - ended).total_seconds() for (_, ended), (opened, _) in pairwise(times)]
    assert all(wait >= least for wait, least in zip(waits, (0, 1, 2, 4), strict=True))
    until(lambda: [pod["metadata"]["labels"][SUBMISSION_LABEL] for pod in job.pods()] == ["3", "4", "5"], "three pods")
    assert job.log() == "crashed in 5000000\n"


@pytest.mark.parametrize("kind", ["pods", "PyTorchJob"])
def test_l9_growth_that_a_limit_range_refuses_holds_the_job_with_its_words(kind, upstream, own_space, operator):
    ranges = f"{upstream.serve(own_space).core}/limitranges"
    limit = {"type": "Container", "max": {"memory": "48Mi"}}
    own_space.kube.call("POST", ranges, {"metadata": {"name": "small"}, "spec": {"limits": [limit]}})
    grow = {"memory": {"percent": 300, "upTo": "1Gi"}}
    rule = resubmit("out-of-memory", budget=3, grow=grow, whenSpent="hold", holdFor="1h")
    operator.start()
    hungry = sh("dd if=/dev/zero of=/dev/null bs=64M count=1")
    job = own_space.run(hungry, resources={"memory": "32Mi"}, rules=[rule], **on(kind))

    status = job.reaches("Held")

    assert "maximum memory usage per Container is 48Mi" in status["hold"]["detail"]
    assert not status.get("escalations")
    own_space.kube.call("DELETE", f"{ranges}/small")
    job.follow(status["hold"]["detail"])
    assert job.ends("none")["submissions"][-1]["memory"] == "128Mi"


def test_a_job_waits_for_those_it_names_and_fails_with_them(space):
    good, bad = unique("good"), unique("bad")
    follower, doomed = space.run(sh("true"), after=[good]), space.run(sh("true"), after=[good, bad])
    assert follower.says(f"{good}, which does not exist yet")["phase"] == "Waiting"
    first = space.run(sh(AWAIT_GO), good)

    space.run(["false"], bad)

    assert bad in doomed.ends("launch-failed")["outcome"]["detail"]
    assert (doomed.runs(), follower.status["phase"]) == ([], "Waiting")
    first.go()
    follower.ends("none")


def test_a_dependency_is_bound_to_its_uid_and_a_cycle_is_refused(space):
    first = space.run(sh("true"), planOnly=True)
    second = space.run(sh("true"), after=[first.name])
    second.until(lambda status: "uid" in status["dependencies"][0], "the binding")
    first.patch(after=[second.name])
    first.says("is a cycle")
    second.says("is a cycle")
    first.patch(after=None)
    second.reaches("Waiting")

    first.delete()
    space.run(sh("true"), first.name)

    assert "deleted before it succeeded" in second.ends("launch-failed")["outcome"]["detail"]


def test_e14_jobs_on_one_volume_resume_only_from_their_own_checkpoints_or_one_they_name(space):
    script = f"""
        if from=$({HELPER} resume) && [ -n "$from" ]; then cat "$from"; exit 0; fi
        echo "$DISPATCH_JOB" > "$DISPATCH_CHECKPOINT_DIR/state"
        {HELPER} publish 1 "$DISPATCH_CHECKPOINT_DIR/state"; exit 1
    """
    jobs = []
    for _ in range(2):
        jobs.append(job := space.run(sh(script), checkpoint=CHECKPOINT, rules=[resubmit("non-zero-exit")]))
        assert causes(job.ends("none")) == ["non-zero-exit", "none"]
        assert job.log() == f"{job.name}\n"

    heir = space.run(sh(script), checkpoint=CHECKPOINT | {"resumeFrom": jobs[0].uid})

    heir.ends("none")
    assert heir.log() == f"{jobs[0].name}\n"


def test_a_checkpoint_saved_on_term_counts(space):
    script = f"""
        if from=$({HELPER} resume) && [ -n "$from" ]; then exec cat "$from"; fi
        cd "$DISPATCH_CHECKPOINT_DIR"
        save() {{ sleep 3; echo saved > state; {HELPER} publish 1 "$PWD/state"; exit; }}
        trap save TERM; {AWAIT_GO}
    """
    space.claim("ckpt")
    grace = {"terminationGracePeriodSeconds": 30}
    job = space.run(
        sh(script), checkpoint={"claimName": "ckpt"}, timeLimit="8s", pod_spec=grace, rules=[resubmit("time-limit")]
    )

    assert causes(job.ends("none")) == ["time-limit", "none"]
    assert job.log() == "saved\n"
