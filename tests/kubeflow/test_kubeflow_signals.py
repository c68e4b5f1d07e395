"""How a parent and its pods are read in the orders of events that are hard to stage on a cluster."""

from dataclasses import replace

import pytest

from dispatch_adapters.kubeflow.kinds import PYTORCH_JOB, RANKS, TRAIN_JOB, parent_name
from dispatch_adapters.kubeflow.signals import AttemptSignals, place_of_pod
from dispatch_adapters.kubernetes.metadata import FOREIGN
from dispatch_adapters.kubernetes.pod.signals import PodSignals
from dispatch_operator.api import names
from dispatch_operator.core.port import JobRef

JOB = JobRef("ns", "job", "job-uid")
PARENT = parent_name(JOB, 1, 1)


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def rank(number, *, exit_code=None, deleted=None, opened=True, ready="True"):
    labels = {names.RANK_LABEL: str(number)} if opened else {}
    metadata = {"namespace": "ns", "name": f"pod-{number}", "uid": f"u{number}", "creationTimestamp": at(5)}
    if deleted:
        metadata |= {"deletionTimestamp": at(deleted + 30), "deletionGracePeriodSeconds": 30}
    ended = {"terminated": {"exitCode": exit_code, "startedAt": at(6), "finishedAt": at(20)}}
    main = {"name": "main", "state": {"running": {"startedAt": at(6)}} if exit_code is None else ended}
    pod = {
        "metadata": metadata | {"labels": labels},
        "spec": {"nodeName": "n"},
        "status": {"containerStatuses": [main]},
    }
    conditions = [{"type": "Ready", "status": ready, "lastTransitionTime": at(10)}]
    node = {"metadata": {"creationTimestamp": at(0)}, "status": {"conditions": conditions}}
    return PodSignals(pod, node).as_found((1, 1, number))


def attempt(*pods, kind=TRAIN_JOB, failed=False, evicted=False):
    failure = {"type": "Failed", "status": "True", "message": "no such runtime", "lastTransitionTime": at(21)}
    metadata = {"namespace": "ns", "name": PARENT, "uid": "p", "annotations": {RANKS: "2"}}
    eviction = {"type": "Evicted", "status": "True", "reason": "Preempted", "lastTransitionTime": at(19)}
    workload = {"metadata": {"name": "w"}, "spec": {}, "status": {"conditions": [eviction]}} if evicted else None
    return AttemptSignals(kind, {"metadata": metadata, "status": {"conditions": [failure] * failed}}, workload, pods)


@pytest.mark.parametrize(("kind", "later"), [(TRAIN_JOB, True), (PYTORCH_JOB, False)])
def test_a_peer_deleted_in_the_second_of_a_failure_ends_after_it_only_on_a_trainjob(kind, later):
    peer, failed = attempt(rank(0, deleted=20), rank(1, exit_code=3), kind=kind).ranks()

    assert (peer.end.at > failed.end.at) is later


def test_a_parents_failure_is_a_loss_only_before_it_has_ranks():
    early, late = (
        attempt(*pods, failed=True).as_object((1, 1, None)) for pods in ([], [rank(0, exit_code=0), rank(1)])
    )

    assert (early.end.cause, "no such runtime" in early.end.detail) == ("launch-failed", True)
    assert (late.end, late.alive) == (None, False)


def test_an_eviction_before_any_rank_was_opened_is_only_a_wait():
    assert attempt(rank(0, opened=False, deleted=20), evicted=True).as_object((1, 1, None)).end is None
    assert attempt(rank(0), rank(1), evicted=True).as_object((1, 1, None)).end.cause == "preempted"


def test_an_eviction_explains_a_deleted_rank_but_not_one_that_had_already_failed():
    deleted, failed = attempt(rank(0, deleted=25), rank(1, exit_code=3, deleted=25), evicted=True).ranks()

    assert (deleted.end.cause, failed.end.cause) == ("preempted", "non-zero-exit")


def test_an_eviction_that_is_over_is_a_loss_only_if_it_took_a_recorded_rank():
    eviction = {"type": "Evicted", "status": "False", "reason": "QuotaReserved", "lastTransitionTime": at(4)}
    status = {"conditions": [eviction], "schedulingStats": {"evictions": [{"reason": "Preempted", "count": 1}]}}
    resumed = attempt(rank(0, opened=False), rank(1, opened=False))
    resumed = replace(resumed, workload={"metadata": {}, "spec": {}, "status": status}, ranks_recorded=True)

    assert resumed.as_object((1, 1, None)).end is None
    assert replace(resumed, lost_pods=True).as_object((1, 1, None)).end.cause == "preempted"


@pytest.mark.parametrize(
    ("pods", "by_itself"),
    [
        ([rank(0, exit_code=0), rank(1, exit_code=0)], True),
        ([rank(0, exit_code=1), rank(1)], True),
        ([rank(0, exit_code=0), rank(1)], False),
        ([rank(0, exit_code=1), rank(1, ready="Unknown")], False),
        ([rank(0, exit_code=1), rank(1), rank(0, opened=False)], False),
    ],
)
def test_a_parent_is_left_to_finish_only_if_it_will(pods, by_itself):
    assert attempt(*pods).will_finish_by_itself is by_itself


@pytest.mark.parametrize(
    ("name", "controller", "place"),
    [
        (f"{PARENT}-node-0-1-abcde", f"{PARENT}-node-0", (1, 1, 1)),
        (f"{PARENT}-node-0-1-abcde", "someone-elses-job", FOREIGN),
        ("a-copy", f"{PARENT}-node-0", FOREIGN),
    ],
)
def test_labels_alone_do_not_make_a_pod_ours(name, controller, place):
    labels = {
        names.UID_LABEL: JOB.uid,
        names.SUBMISSION_LABEL: "1",
        names.ATTEMPT_LABEL: "1",
        TRAIN_JOB.rank_label: "1",
    }
    metadata = {"name": name, "labels": labels, "ownerReferences": [{"name": controller, "controller": True}]}

    assert place_of_pod(JOB, {"metadata": metadata}) == place
