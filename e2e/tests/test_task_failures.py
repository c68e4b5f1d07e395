"""Why a batch's tasks failed, on real pods and real Slurm."""

# ruff: noqa: F811

import pytest

from dispatch_operator.api.names import API_VERSION
from harness.jobs import unique
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

# Task 2 writes more than is read of the log, after the first two have failed.
TASK = """
case $DISPATCH_TASK_INDEX in
  0 | 3) echo "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB" >&2; exit 1 ;;
  1) echo "loss is NaN"; exit 2 ;;
  2) yes "$(seq -s ' ' 100)" | head -n 4000 ;;
esac
"""
POLICY = {"signatures": [{"reason": "diverged", "contains": "loss is NaN", "hint": "Lower the learning rate."}]}


def check(space, template, **spec):
    sweep = {"command": ["sh", "-c", TASK], "count": 5}
    spec |= {"template": template | {"policy": POLICY}, "sweep": sweep, "groupSize": 5, "shuffle": False}
    name, path = unique("batch"), f"/apis/{API_VERSION}/namespaces/{space.name}/dispatchbatches"
    body = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": name}, "spec": spec}
    space.kube.call("POST", path, body)

    def current():
        return space.kube.get(f"{path}/{name}").get("status", {})

    until(lambda: current().get("phase") == "Failed", "the batch", timeout=90, show=current)

    status = current()
    assert [(failure["tasks"], failure.get("reason")) for failure in status["taskFailures"]] == [
        ("0,3", "gpu-out-of-memory"),
        ("1", "diverged"),
    ], status["taskFailures"]
    assert status["message"].startswith("Task 0 and 1 more failed with gpu-out-of-memory: RuntimeError: CUDA out of")
    shown = space.kube.kubectl("dispatch", "status", name, "-n", space.name).stdout
    assert "| loss is NaN\n  Hint: Lower the learning rate." in shown
    command = status["escalations"][0]["detail"].splitlines()[-2].partition(": kubectl ")[2]
    assert space.kube.kubectl(*command.split()).stdout.count("CUDA out of memory") == 1


@pytest.mark.parametrize("spec", [{}, {"parallelDegree": 2}], ids=["in turn", "side by side"])
def test_early_errors_are_found_behind_later_output_on_pods(space, spec):
    check(space, {"image": "busybox"}, **spec)


@pytest.mark.parametrize("spec", [{}, {"asArray": True}], ids=["in turn", "as an array"])
def test_early_errors_are_found_behind_later_output_on_slurm(hpc, spec):
    check(hpc.space, {"backend": hpc.name, "workingDir": hpc.folder}, **spec)
