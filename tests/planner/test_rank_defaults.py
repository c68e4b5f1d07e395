"""What a rank gets unless the job says otherwise: torchrun's settings, and /dev/shm."""

import pytest

from dispatch_operator.core.identity import torchrun_environment
from planner.ranks import KINDS, pod_spec, request_for, runtime_with

PROCESSES, TIMEOUT = "PET_NPROC_PER_NODE", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
GRACE = "terminationGracePeriodSeconds"
EIGHT = {"resources": {"gpus": 8}}
OURS = [{"name": "dispatch-shm", "mountPath": "/dev/shm"}]
every_kind = pytest.mark.parametrize("kind", KINDS)


def pod(**spec):
    return {"pod": {"spec": spec}}


def main(**fields):
    return {"containers": [{"name": "main", **fields}]}


def mounting(path, name="mine"):
    return {"volumeMounts": [{"name": name, "mountPath": path}]}


def values(spec, name):
    return [entry["value"] for entry in spec["containers"][0]["env"] if entry["name"] == name]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {}),
        (EIGHT, {PROCESSES: "8"}),
        (EIGHT | {"array": True, "nodes": 3}, {PROCESSES: "8"}),
        (EIGHT | {"env": {PROCESSES: "2"}}, {PROCESSES: "2"}),
        (EIGHT | pod(**main(env=[{"name": PROCESSES, "value": "gpu"}])), {PROCESSES: "gpu"}),
    ],
)
def test_a_rank_with_no_peers_gets_a_process_for_each_gpu_and_no_rendezvous(fields, expected):
    env = pod_spec("pods", fields)["containers"][0]["env"]

    assert [(e["name"], e["value"]) for e in env if not e["name"].startswith("DISPATCH_")] == list(expected.items())


def test_a_runtime_that_does_not_set_up_torchrun_gets_the_same_defaults():
    spec = pod_spec("TrainJob", EIGHT | pod(**{GRACE: 90}), runtime=runtime_with({"numNodes": 1}))

    assert (values(spec, PROCESSES), values(spec, TIMEOUT)) == (["8"], ["90"])


@every_kind
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        (pod(**{GRACE: 5}), []),
        (pod(**{GRACE: 300}), ["300"]),
        (pod(**{GRACE: 300}) | {"nodes": 2}, ["300"]),
        (pod(**{GRACE: 300}) | {"env": {TIMEOUT: "7"}}, ["7"]),
        (pod(**{GRACE: 300}, **main(env=[{"name": TIMEOUT, "value": "7"}])), ["7"]),
    ],
)
def test_torchrun_waits_for_the_whole_grace_period(kind, fields, expected):
    assert values(pod_spec(kind, fields), TIMEOUT) == expected


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, "600"), (pod(**{GRACE: 90}), "90"), (pod(**{GRACE: 20}) | {"queue": "q"}, "600")]
)
def test_on_a_trainjob_that_is_the_runtimes_grace_period_unless_the_job_replaces_it(fields, expected):
    assert values(pod_spec("TrainJob", fields, runtime=runtime_with(**{GRACE: 600})), TIMEOUT) == [expected]


def test_a_runtimes_own_timeout_is_left_alone():
    runtime = runtime_with(containers=[{"name": "node", "env": [{"name": TIMEOUT, "value": "7"}]}], **{GRACE: 600})

    assert values(pod_spec("TrainJob", {}, runtime=runtime), TIMEOUT) == []


def test_where_the_grace_period_is_unknown_torchrun_outwaits_slurms_longest_warning():
    assert int(torchrun_environment(request_for({}), rank="0", leader="here")[TIMEOUT]) > 65535


@every_kind
@pytest.mark.parametrize(
    ("fields", "grown_to", "size"),
    [
        ({}, None, {}),
        ({"resources": {"memory": "4Gi"}}, None, {"sizeLimit": "4Gi"}),
        ({"resources": {"memory": "4Gi"}}, "6Gi", {"sizeLimit": "6Gi"}),
        (pod(**main(resources={"limits": {"memory": 10**9}})), None, {"sizeLimit": "1000000000"}),
    ],
)
def test_dev_shm_is_in_memory_and_as_large_as_the_limit(kind, fields, grown_to, size):
    spec = pod_spec(kind, fields, grown_to=grown_to)

    assert spec["volumes"] == [{"name": "dispatch-shm", "emptyDir": {"medium": "Memory"} | size}]
    assert spec["containers"][0]["volumeMounts"] == OURS


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *((kind, main(**mounting("/dev/shm"))) for kind in KINDS),
        ("pods", main(**mounting("/dev//shm/"))),
        ("pods", main(**mounting("/dev"))),
        ("pods", {"hostIPC": True}),
        ("pods", {"os": {"name": "windows"}}),
        ("pods", {"nodeSelector": {"kubernetes.io/os": "windows"}}),
    ],
)
def test_a_job_with_a_dev_shm_of_its_own_keeps_it(kind, given):
    assert "dispatch-shm" not in str(pod_spec(kind, pod(**given)))


@pytest.mark.parametrize(
    "given", [{"hostIPC": True}, {"containers": [{"name": "side"}, {"name": "node", **mounting("/dev/shm")}]}]
)
def test_a_runtime_with_a_dev_shm_of_its_own_keeps_it(given):
    assert "dispatch-shm" not in str(pod_spec("TrainJob", {}, runtime=runtime_with(**given)))


def test_the_volume_takes_a_name_that_neither_the_job_nor_its_runtime_uses():
    runtime = runtime_with(volumes=[{"name": "dispatch-shm-1", "emptyDir": {}}])

    spec = pod_spec("TrainJob", pod(volumes=[{"name": "dispatch-shm", "emptyDir": {}}]), runtime=runtime)

    assert [volume["name"] for volume in spec["volumes"]] == ["dispatch-shm", "dispatch-shm-2"]
    assert spec["containers"][0]["volumeMounts"] == mounting("/dev/shm", "dispatch-shm-2")["volumeMounts"]


@every_kind
def test_the_pods_other_containers_still_share_it_unless_they_have_their_own(kind):
    others = [{"name": "side", "image": "i"}, {"name": "apart", "image": "i", **mounting("/dev/shm")}]
    first = [{"name": "first", "image": "i"}]

    if kind == "TrainJob":
        spec = pod_spec(kind, {}, runtime=runtime_with(containers=[*others, {"name": "node"}], initContainers=first))
    else:
        spec = pod_spec(kind, pod(containers=others, initContainers=first))

    containers = [*spec["containers"][1:], *spec["initContainers"]]
    assert [c["name"] for c in containers if OURS[0] in c["volumeMounts"]] == ["side", "first"]
