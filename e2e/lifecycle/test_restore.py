"""Q6: etcd is restored from a snapshot under a running operator, so resource versions go backwards."""

import signal

import pytest

from dispatch_operator.api.names import API_VERSION, JOB_LABEL
from harness.control_plane import ControlPlane
from harness.forbidden import Forbidden, while_starting
from harness.kube import Kube
from harness.operator import Operator
from harness.waiting import until

JOBS = f"/apis/{API_VERSION}/namespaces/default/dispatchjobs"
LISTS_AGAIN = "everything is listed again"


@pytest.fixture
def control_plane(tmp_path):
    control_plane = ControlPlane(tmp_path)
    try:
        control_plane.start()
        yield control_plane
    finally:
        control_plane.stop()


@pytest.fixture
def kube(control_plane):
    return Kube(control_plane)


@pytest.fixture
def operator(kube, tmp_path):
    forbidden = Forbidden(kube.sandbox)
    operator = Operator(kube, "default", tmp_path / "operator.log").start()
    yield operator
    operator.kill()
    print(operator.log.read_text())
    forbidden.check()


def apply(kube, name):
    spec = {"image": "busybox", "command": ["true"]}
    manifest = {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {"name": name}, "spec": spec}
    kube.call("POST", JOBS, manifest)
    reaches(kube, name, "Queued")


def cancel(kube, name):
    kube.call("PATCH", f"{JOBS}/{name}", {"spec": {"cancel": True}})
    reaches(kube, name, "Cancelled")
    until(lambda: not pods(kube, name), f"the pod of {name} to go")


def reaches(kube, name, phase):
    until(lambda: kube.get(f"{JOBS}/{name}")["status"].get("phase") == phase, f"{name} to be {phase}")


def pods(kube, name):
    return kube.items("/api/v1/namespaces/default/pods", labelSelector=f"{JOB_LABEL}={name}")


def test_the_operator_lists_again_and_goes_on_from_the_restored_records(control_plane, kube, operator):
    apply(kube, "before")
    control_plane.save()
    # Far more writes than the rest of the test makes, so that versions never catch up by themselves.
    for number in range(300):
        kube.call("PATCH", f"{JOBS}/before", {"metadata": {"annotations": {"write": str(number)}}})
    cancel(kube, "before")
    apply(kube, "after")

    with while_starting(control_plane):
        control_plane.restore()

    assert (kube.get(f"{JOBS}/before")["status"]["phase"], kube.get(f"{JOBS}/after")) == ("Queued", None)
    cancel(kube, "before")
    apply(kube, "after")
    assert len(pods(kube, "after")) == 1
    operator.process.send_signal(signal.SIGTERM)
    assert operator.process.wait(timeout=60) == 0
    log = operator.log.read_text()
    assert (log.count(LISTS_AGAIN), "Traceback" in log) == (1, False)
