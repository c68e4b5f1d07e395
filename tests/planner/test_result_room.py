"""The plan says where a result has less room than 2 KiB."""

from batch.world import started
from planner.planning import planned


def notes(**pod_spec):
    return [line for line in planned({"backend": "pods", "pod": {"spec": pod_spec}}).summary if "result" in line]


def test_a_pod_of_many_containers_has_less_room():
    sidecars = [{"name": f"c{number}", "image": "busybox"} for number in range(6)]

    assert notes(containers=[{"name": "main"}, *sidecars[:5]]) == []
    assert notes(containers=sidecars[:3], initContainers=sidecars[3:]) == [
        "With so many containers, the kubelet cuts a result at 1,755 bytes."
    ]


def test_large_groups_have_less_room():
    summaries = [" ".join(started(10_000, size, planOnly=True).record.plan.summary) for size in (450, 4000)]

    assert "results" not in summaries[0]
    assert "kept up to 230 bytes a task" in summaries[1]
