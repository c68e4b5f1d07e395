"""Jobs of several ranks on a cluster, or under a quota, that has no room for them all."""

import subprocess
from datetime import datetime
from itertools import pairwise

import pytest

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, attempt_states, causes, holds, resubmit, sh, unique
from harness.upstream import PARENTS, on
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

MEET = 'until [ $(grep -c "^$DISPATCH_EPOCH " "/mnt/shared/$DISPATCH_JOB.runs") = $DISPATCH_NODES ]; do sleep 0.2; done'
"""Waits for every peer, as a training job does."""
QUICK = {"firstWait": "1s"}


def ran_once(job, nodes):
    status = job.settles(timeout=240)
    assert (status["phase"], causes(status)) == ("Succeeded", ["none"]), status
    assert job.runs() == [(status["executions"][0]["epoch"], rank) for rank in range(nodes)]
    return status


def place_of(kind, request):
    return request.getfixturevalue("space" if kind == "pods" else "served")


def split_between_two(space, room, **spec):
    """Room for three ranks, of which one job has two and the other has one."""
    room.set(2, 1)
    spec |= {"nodes": 3, "resources": room.resources}
    first = space.run(sh(MEET), pod_spec={"nodeSelector": room.label("node-1")}, **spec)
    first.says("2 of 3 ranks are placed")
    second = space.run(sh(MEET), **spec)
    until(lambda: any("nodeName" in pod["spec"] for pod in second.pods()), "the second job to get a place")
    room.label("node-2")
    return first, second


@pytest.mark.parametrize("kind", ["pods", *PARENTS])
def test_a_partly_placed_gang_runs_nothing_gives_its_node_back_and_runs_once_there_is_room(kind, request, room):
    room.set(1, 0)
    job = place_of(kind, request).run(
        sh(f"{MEET}; echo met"),
        nodes=2,
        resources=room.resources,
        gang={"timeout": "3s"},
        submit=QUICK | {"maxRetries": 0},
        **on(kind),
    )

    status = job.says("1 of 2 ranks are placed")
    assert status["phase"] == "Queued"
    follow = ["kubectl-dispatch", "logs", job.name, "-f", "-n", job.space.name]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, env=job.kube.env, text=True) as following:
        try:
            given_back = until(lambda: (all_ := job.events(reason="AttemptGivenBack"))[1:] and all_, "two give-backs")
            assert job.runs() == []
            room.set(1, 1)
            assert following.communicate(timeout=240)[0] == "met\n"
        finally:
            following.kill()

    status = ran_once(job, 2)
    for timeout in ("3s", "6s"):
        assert any(f"only 1 of 2 ranks got a node in {timeout}" in event["message"] for event in given_back)
    assert set(attempt_states(status)[:-1]) == {"Discarded"}
    assert not status.get("budgets")
    assert not status.get("escalations")
    assert len(job.pods()) == 2


def test_a_gangs_clocks_and_init_containers_start_when_the_barrier_is_lifted(space, room):
    room.set(1, 0)
    prepared = space.shared / unique("prepared")
    prepare = {"name": "prepare", "image": "busybox", "command": ["touch", f"/mnt/shared/{prepared.name}"]}
    prepare["volumeMounts"] = [{"name": "shared", "mountPath": "/mnt/shared"}]
    limits = {"launchLimit": "25s", "timeLimit": "20s"}
    job = space.run(
        sh(MEET), nodes=2, resources=room.resources, gang={}, pod_spec={"initContainers": [prepare]}, **limits
    )

    assert "give those back" in job.escalation("partly-placed:1")["detail"]
    assert not prepared.exists()
    room.set(1, 1)

    status = ran_once(job, 2)
    assert (attempt_states(status), prepared.exists()) == (["Chosen"], True)
    assert not holds(status, "Escalated")


def test_a_gang_that_never_fits_ends_with_no_capacity_at_its_queue_limit(space, room):
    room.set(1, 0)
    job = space.run(sh(MEET), nodes=2, resources=room.resources, gang={"timeout": "2s"}, queueLimit="15s", submit=QUICK)

    status = job.ends("no-capacity")

    assert "Insufficient" in status["outcome"]["detail"]
    assert job.runs() == []


def test_l3_two_gangs_that_split_the_cluster_both_finish(space, room):
    for job in split_between_two(space, room, gang={"timeout": "6s"}, submit=QUICK):
        ran_once(job, 3)


def test_l3_without_gang_status_says_how_many_ranks_are_placed_and_a_person_is_called(space, room):
    first, second = split_between_two(space, room, launchLimit="20s")

    for job, placed in ((first, 2), (second, 1)):
        assert "run it with gang" in job.escalation("partly-placed:1")["detail"]
        status = job.says(f"{placed} of 3 ranks are placed")
        assert (status["phase"], causes(status)) == ("Queued", [None])
        assert any("gang" in line for line in status["plan"]["summary"])
    second.patch(cancel=True)

    assert not holds(ran_once(first, 3), "Escalated")


def test_three_gangs_of_two_all_succeed_with_room_for_three_ranks(own_space, operator, room):
    room.set(2, 1)
    spec = {"nodes": 2, "resources": room.resources, "gang": {"timeout": "5s"}, "submit": QUICK}
    jobs = [own_space.run(sh(MEET), **spec) for _ in range(3)]

    operator.start()

    for job in jobs:
        ran_once(job, 2)


def test_a_batch_of_gangs_calls_one_person_for_all_its_jobs_and_goes_on_once_there_is_room(space, room):
    room.set(1, 0)
    template = {"nodes": 2, "resources": room.resources, "gang": {"timeout": "2s"}, "submit": QUICK}
    batch = Batch(space, template | {"launchLimit": "20s"}, sweep=sweep(2))

    batch.escalation("jobs:partly-placed")
    room.set(2, 2)

    status = batch.settles()
    assert (status["phase"], status["tasks"]["succeeded"], batch.runs()) == ("Succeeded", 2, {0: 2, 1: 2})


@pytest.mark.parametrize("kind", ["pods", "PyTorchJob"])
def test_l2_rivals_for_a_quota_take_turns(kind, request, own_space, operator):
    if kind != "pods":
        request.getfixturevalue("upstream").serve(own_space)
    nodes = 8 if kind == "pods" else 3
    own_space.set_quota(nodes)
    submit = {"firstWait": "2s", "factor": 1, "maxRetries": 100}
    jobs = [own_space.run(sh(MEET), nodes=nodes, submit=submit, **on(kind)) for _ in range(2)]

    operator.start()

    for job in jobs:
        made = [datetime.fromisoformat(a["intendedAt"]) for a in ran_once(job, nodes)["submissions"][0]["attempts"]]
        assert all((later - earlier).total_seconds() >= 2 for earlier, later in pairwise(made))


@pytest.mark.parametrize("kind", PARENTS)
def test_a_kubeflow_job_that_gets_part_of_a_quota_gives_it_back(kind, upstream, own_space, operator):
    upstream.serve(own_space).set_quota(1)
    operator.start()
    job = own_space.run(sh(MEET), nodes=2, submit=QUICK, **on(kind))

    (event, *_) = until(lambda: job.events(reason="AttemptGivenBack"), "the attempt to be given back")
    own_space.set_quota(2)

    assert "exceeded quota" in event["message"]
    assert ran_once(job, 2)["submissions"][0]["retries"] >= 1


def test_v8_a_rank_that_gives_up_on_a_peer_with_no_node_is_no_capacity(space, room):
    room.set(1, 0)
    script = f"{AWAIT_GO}; echo rendezvous timed out; exit 1"
    job = space.run(sh(script), nodes=2, resources=room.resources, rules=[resubmit("non-zero-exit")])
    job.has_run(1)
    job.says("Insufficient")
    job.go()

    (execution,) = job.ends("no-capacity")["executions"]

    assert "it had got no node (" in execution["detail"]
    assert execution["detail"].endswith("rendezvous timed out")
