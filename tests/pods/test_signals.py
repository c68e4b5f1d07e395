"""The signals that are hard to stage on a cluster. The others are tested on real pods."""

import pytest

from dispatch_adapters.kubernetes.pod.signals import PodSignals
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.refusals import reply_to


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def node(created=0, ready="True"):
    conditions = [{"type": "Ready", "status": ready, "lastTransitionTime": at(30)}]
    return {"metadata": {"creationTimestamp": at(created)}, "status": {"conditions": conditions}}


def exited(code, reason="Error", second=20):
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": at(6), "finishedAt": at(second)}}


RUNNING = {"running": {"startedAt": at(6)}}
HEALTHY = node()


def signals(main=RUNNING, *, on=HEALTHY, disruption=None, deleted=None, grace=30, why="", last=None, **status):
    conditions = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(5)}]
    if disruption:
        target = {"type": "DisruptionTarget", "status": "True", "reason": disruption, "lastTransitionTime": at(20)}
        conditions.append(target | {"message": why})
    metadata = {"namespace": "ns", "name": "pod", "uid": "uid", "generation": 3}
    if deleted is not None:
        metadata |= {"deletionTimestamp": at(deleted + grace), "deletionGracePeriodSeconds": grace}
    containers = [{"name": "main", "state": main, "lastState": last or {}}] if main else []
    status = {"phase": "Running", "conditions": conditions, "containerStatuses": containers} | status
    return PodSignals({"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}, on)


def read(*main, **pod):
    return signals(*main, **pod).as_object(1, 1, 0)


EVICTED = {"phase": "Failed", "reason": "Evicted"}
BY_KUBELET = EVICTED | {"disruption": "TerminationByKubelet"}
PAST_DEADLINE = {"phase": "Failed", "reason": "DeadlineExceeded"}
NOT_FOUND = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
PRESSURE = "The node was low on resource: memory. "
ITS_OWN = "Container main was using 2Gi, request is 1Gi, has larger consumption of memory."


@pytest.mark.parametrize(
    ("cause", "pod"),
    [
        ("node-lost", {"disruption": "DeletionByTaintManager", "deleted": 20}),
        ("node-lost", {"disruption": "DeletionByPodGC", "phase": "Failed", "on": None}),
        ("node-lost", {"on": None}),
        ("node-lost", {"on": node(created=40)}),
        ("preempted", {"main": exited(0, second=10), "message": PRESSURE} | BY_KUBELET),
        ("out-of-memory", {"main": exited(137), "message": ITS_OWN} | BY_KUBELET),
        ("unknown", {"main": exited(137)} | EVICTED),
        (
            "out-of-memory",
            {"main": exited(0), "phase": "Succeeded", "disruption": "TerminationByKubelet", "why": ITS_OWN},
        ),
        ("preempted", {"main": exited(0), "phase": "Succeeded", "disruption": "TerminationByKubelet", "why": PRESSURE}),
        ("time-limit", {"main": exited(0)} | PAST_DEADLINE),
        ("out-of-memory", {"main": exited(0, "OOMKilled")} | PAST_DEADLINE),
        ("node-lost", {"main": exited(255, "Unknown")}),
        ("node-lost", {"main": exited(255, "Unknown"), "deleted": 10, "observedGeneration": 3}),
        ("non-zero-exit", {"main": exited(255)}),
        ("node-lost", {"main": {"waiting": {}}, "last": NOT_FOUND, "phase": "Failed"}),
        ("launch-failed", {"main": NOT_FOUND, "phase": "Failed"}),
        ("unknown", {"main": NOT_FOUND, "last": NOT_FOUND, "phase": "Failed", "deleted": 20}),
        ("node-lost", {"main": exited(0), "phase": "Failed", "reason": "UnexpectedAdmissionError"}),
        ("non-zero-exit", {"main": exited(0), "last": exited(143), "phase": "Succeeded"}),
        ("no-capacity", {"main": None, "phase": "Failed", "reason": "OutOfmemory"}),
        ("launch-failed", {"main": None, "phase": "Failed", "reason": "UnexpectedAdmissionError"}),
        ("out-of-memory", {"main": exited(137, "OOMKilled"), "deleted": 20, "observedGeneration": 3}),
        ("preempted", {"main": exited(0, second=19), "disruption": "PreemptionByScheduler", "deleted": 20}),
        ("none", {"main": exited(0, second=10), "disruption": "EvictionByEvictionAPI", "deleted": 20}),
        ("none", {"main": exited(0), "phase": "Succeeded", "on": None}),
        ("none", {"main": exited(0, second=10), "phase": "Succeeded", "deleted": 20, "grace": 0}),
    ],
)
def test_a_signal_has_its_cause(cause, pod):
    assert read(**pod).end.cause == cause


@pytest.mark.parametrize(
    ("pod", "without_reason"),
    [
        ({}, False),
        ({"deleted": 20}, True),
        ({"deleted": 20, "main": exited(143, second=21)}, True),
        ({"deleted": 20, "main": exited(1, second=10)}, False),
        ({"deleted": 20, "main": exited(137, "OOMKilled")}, False),
        ({"deleted": 20, "disruption": "PreemptionByScheduler"}, False),
        ({"deleted": 20, "on": None}, False),
        ({"main": exited(137)} | EVICTED, False),
    ],
)
def test_a_pod_is_deleted_without_reason_only_if_nothing_else_explains_its_end(pod, without_reason):
    assert signals(**pod).as_found((1, 1, 0)).deleted_without_reason is without_reason


def test_a_made_up_exit_code_is_not_reported():
    assert read(exited(137, "ContainerStatusUnknown"), phase="Failed").end.exit_code is None


def test_a_pod_whose_status_the_kubelet_has_erased_still_counts_as_started_if_it_is_running():
    running, pending = (read(None, phase=phase, startTime=at(5), conditions=[]) for phase in ("Running", "Pending"))

    assert (running.end, running.started_at.second) == (None, 5)
    assert (pending.end, pending.started_at) == (None, None)


def test_a_disruption_that_did_not_go_ahead_is_no_loss():
    assert read(disruption="EvictionByEvictionAPI").end is None


def test_a_node_that_is_not_ready_is_reported_and_left_for_the_core_to_judge():
    found = read(on=node(ready="Unknown"))

    assert (found.end, found.alive, found.unreachable_since.second) == (None, True, 30)


@pytest.mark.parametrize(
    ("status", "words", "result"),
    [
        (403, 'pods "p" is forbidden: exceeded quota: q', "temporary"),
        (403, 'error looking up service account ns/default: serviceaccount "default" not found', "temporary"),
        (403, 'pods "p" is forbidden: not yet ready to handle request', "temporary"),
        (403, "failed quota: q: must specify cpu", "fatal"),
        (403, "violates PodSecurity", "fatal"),
        (422, "is invalid", "fatal"),
        (429, "too many requests", "temporary"),
        (504, "Timeout", "no-answer"),
        (0, "connection reset", "no-answer"),
    ],
)
def test_refusals_are_told_apart(status, words, result):
    assert reply_to(ApiError(status, words)).result == result


def test_a_command_that_ended_before_its_start_was_noted_did_not_start_after_its_end():
    found = read(exited(0, "Completed", second=5), phase="Succeeded")

    assert (found.started_at.second, found.end.at.second) == (5, 5)
