"""Nodes that are drained, cut off, and come back."""

import re
from pathlib import Path

import pytest

from harness.jobs import AWAIT_GO, causes, holds, resubmit, sh
from harness.waiting import until

pytestmark = pytest.mark.disruptive

TRAIN = Path(__file__).parents[2] / "examples" / "train.py"
STEPS = 60


def spread(label):
    """One rank on each node, for as long as there are two."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"spread": label}}}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
    return {
        "pod": {"metadata": {"labels": {"spread": label}}},
        "pod_spec": {"affinity": {"podAntiAffinity": preferred}},
    }


def node_of(job, rank):
    placed = [pod["spec"]["nodeName"] for pod in job.pods()]
    assert len(set(placed)) == len(placed), "each rank has a node of its own"
    return placed[rank]


def test_e12_a_drained_node_is_a_preemption(space, nodes):
    job = space.run(sh(f"trap 'exit 0' TERM; {AWAIT_GO}"), rules=[resubmit("preempted")])
    job.has_run(1)

    ours = f"--pod-selector=dispatch-operator.dev/uid={job.uid}"
    space.kube.kubectl("drain", node_of(job, 0), ours, "--delete-emptydir-data")  # That is /dev/shm.
    job.go()

    assert causes(job.ends("none")) == ["preempted", "none"]


def test_e10_e11_recovery_does_not_wait_for_a_dead_node_and_its_late_success_is_ignored(own_space, operator, nodes):
    operator.start()
    script = f"[ $DISPATCH_EPOCH = 2000000 ] && exit 9; {AWAIT_GO}; touch /mnt/shared/zombie-succeeded"
    job = own_space.run(sh(script), nodeLostAfter="2s", cleanupDeadline="2s", rules=[resubmit("node-lost")])
    job.reaches("Running")
    zombie, node = job.pod_path(), node_of(job, 0)

    nodes.partition(node)

    escalation = job.escalates_once("cleanup-deadline", operator)
    assert zombie.split("/")[-1] in escalation["detail"]
    assert "deletionTimestamp" in own_space.kube.get(zombie)["metadata"]
    before = job.status
    assert (causes(before), holds(before, "Settled")) == (["node-lost", "non-zero-exit"], False)
    job.follow(escalation["detail"])
    job.until(lambda status: status["escalations"][-1].get("abandoned"), "the answer")

    job.go()
    until((own_space.shared / "zombie-succeeded").exists, "the cut-off process to succeed")
    nodes.heal(node)

    after = job.settles()
    assert (after["outcome"], after["executions"]) == (before["outcome"], before["executions"])


def test_e13_an_exit_is_put_down_to_the_peers_node_that_dies_unseen(space, nodes):
    script = f"[ $DISPATCH_RANK = 1 ] && exec sleep 1000; {AWAIT_GO}; echo no peer; exit 1"
    job = space.run(sh(script), nodes=2, nodeLostAfter="2s", **spread("e13"))
    until(lambda: [pod["status"]["phase"] for pod in job.pods()] == ["Running"] * 2, "both ranks")
    dying = node_of(job, 1)

    nodes.partition(dying)
    job.go()

    job.says("Rank 0 exited with code 1; waiting")
    (execution,) = job.reaches("Failed")["executions"]
    assert (execution["cause"], execution["rank"], execution["node"]) == ("node-lost", 1, dying)
    space.kube.call("DELETE", job.pod_path(0))
    until(lambda: len(job.pods()) == 1, "the pod of rank 0 to go")
    assert space.kube.kubectl("dispatch", "logs", job.name, "-n", space.name, "--rank=0").stdout == "no peer\n"


def test_a_node_that_returns_in_time_costs_nothing(space, nodes):
    job = space.run(sh(AWAIT_GO), nodeLostAfter="10m")
    job.reaches("Running")
    node = node_of(job, 0)
    nodes.partition(node)
    job.says("is not Ready, and counts as lost at")
    job.go()

    nodes.heal(node)

    assert causes(job.ends("none")) == ["none"]


def test_training_that_loses_a_node_ends_on_the_same_bits_while_the_cut_off_rank_still_publishes(space, nodes):
    def train(seconds, **fields):
        command = [
            "sh",
            "-c",
            'python3 -c "$0" 2>&1 | tee "/mnt/shared/$DISPATCH_ATTEMPT.$DISPATCH_RANK"',
            TRAIN.read_text(),
        ]
        env = {"STEPS": str(STEPS), "STEP_SECONDS": seconds, "LINGER": "1"}
        return space.run(command, image="python:sandbox", nodes=2, env=env, checkpoint={"volume": "shared"}, **fields)

    def leader_log(execution):
        file = space.shared / f"{execution['id']}.0"
        return file.read_text() if file.exists() else ""

    def number(pattern, execution):
        return [int(step) for step in re.findall(pattern + r" (\d+)", leader_log(execution))]

    def execution(number):
        return job.until(lambda status: len(status.get("executions", ())) >= number, "an execution")["executions"][-1]

    (undisturbed,) = train("0").ends("none")["executions"]
    job = train("0.4", nodeLostAfter="1s", rules=[resubmit("node-lost", "unknown", budget=2)], **spread("train"))
    first = execution(1)
    until(lambda: "published 10\n" in leader_log(first), "ten steps")
    nodes.partition(node_of(job, 0))
    second = execution(2)
    until(lambda: number("published", second), "the second execution to publish")
    until(lambda: max(number("published", first)) > STEPS, "the cut-off rank to publish a higher step")
    # A third execution has to choose while the cut-off rank holds the highest step on the volume.
    space.kube.call("DELETE", job.pod_path(0))
    third = execution(3)

    status = job.reaches("Succeeded")

    assert causes(status) == ["node-lost", "unknown", "none"]
    assert 10 <= number("starting after step", second)[0] < number("starting after step", third)[0] < STEPS
    assert re.findall("result .*", leader_log(third)) == re.findall("result .*", leader_log(undisturbed)) != []
    published = len(number("published", first))
    until(lambda: len(number("published", first)) > published, "the cut-off rank to publish once more")
