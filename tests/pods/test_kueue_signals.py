"""Kueue's signals that are hard to stage on a cluster."""

from dataclasses import replace
from datetime import datetime

import pytest

from dispatch_adapters.kubernetes.kueue.metadata import remove_admission_gate
from dispatch_adapters.kubernetes.kueue.signals import WorkloadSignals, eviction_end, with_queue_status
from dispatch_adapters.pods.kueue import blocks_quota
from dispatch_operator.core.port import Object

EARLY, THEN, LATE = (datetime.fromisoformat(f"2030-01-01T00:00:{second}Z") for second in (10, 20, 30))
POD = Object("ns/job-1-1-0", "uid-0", 1, 1, 0)


def workload(*conditions, owners=(("Pod", "job-1-1-0", "uid-0"),), active=True, **status):
    keys = "type", "status", "reason", "message"
    status["conditions"] = [dict(zip(keys, c, strict=True), lastTransitionTime=THEN.isoformat()) for c in conditions]
    references = [{"kind": kind, "name": name, "uid": uid} for kind, name, uid in owners]
    spec = {"queueName": "q", "active": active}
    return {"metadata": {"name": "w", "ownerReferences": references}, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("reason", "all_placed", "cause"),
    [
        ("NodeFailures", True, "node-lost"),
        ("PodsReadyTimeout", True, "launch-failed"),
        ("PodsReadyTimeout", False, "no-capacity"),
        ("ClusterQueueStopped", True, "cancelled"),
        ("DeactivatedDueToMaximumExecutionTimeExceeded", True, "time-limit"),
        ("SomethingNew", True, "unknown"),
    ],
)
def test_each_eviction_has_its_cause(reason, all_placed, cause):
    assert eviction_end(reason, "", None, all_placed=all_placed).cause == cause


def test_an_eviction_is_remembered_after_readmission_but_not_held_against_later_pods():
    counters = {"evictions": [{"reason": "Preempted", "underlyingCause": "InClusterQueue", "count": 1}]}
    admission = WorkloadSignals(
        workload(("Evicted", "False", "QuotaReserved", "Previously: x"), schedulingStats=counters)
    )

    assert admission.eviction_since(EARLY, all_placed=True).cause == "preempted"
    assert admission.eviction_since(LATE, all_placed=True) is None


def test_only_a_real_wait_in_the_queue_is_exempt_from_the_launch_limit():
    pending, finished = (
        workload(("QuotaReserved", "False", "Pending", "full")),
        workload(("Finished", "True", "F", "no")),
    )

    assert [with_queue_status(POD, one, EARLY).placed_at for one in (pending, None, finished)] == [None, EARLY, THEN]


def test_a_pending_admission_check_is_named():
    checks = [{"name": "provision", "state": "Pending", "message": "asking for nodes"}]
    reserved = workload(("QuotaReserved", "True", "QuotaReserved", "reserved"), admissionChecks=checks)

    assert with_queue_status(POD, reserved, EARLY).waiting.endswith(
        "admission check provision is Pending asking for nodes"
    )


def test_a_workload_that_is_deactivated_while_it_waits_is_someone_elses_hold():
    assert "Workload w" in with_queue_status(POD, workload(active=False), EARLY).held_by


@pytest.mark.parametrize(
    ("other_owner", "ours"),
    [
        (("Pod", "job-1-1-1", "gone"), True),
        (("Pod", "job-1-2-0", "later"), False),
        (("Pod", "job-1-1-0", "namesake"), False),
        (("Job", "job-1-1-1", "job"), False),
    ],
)
def test_a_workload_is_ours_to_delete_only_if_our_pods_alone_own_it(other_owner, ours):
    stuck = replace(POD, stopping=True, nodes=("n",), unreachable_since=THEN)

    assert blocks_quota(stuck, workload(owners=[("Pod", "job-1-1-0", "uid-0"), other_owner]), [stuck]) is ours


def test_a_pod_in_its_grace_period_keeps_its_quota():
    stopping = replace(POD, stopping=True, nodes=("n",))

    assert not blocks_quota(stopping, workload(), [stopping])


def test_the_patch_that_removes_our_entry_cannot_apply_beside_another():
    entries = "example.com/budget,dispatch-operator.dev/gate"

    test, removal = remove_admission_gate({"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": entries}}})

    assert (test["op"], test["value"], removal["op"]) == ("test", "dispatch-operator.dev/gate", "remove")
