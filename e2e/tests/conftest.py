"""One cluster serves the whole run. DISPATCH_SANDBOX names one that is already up; otherwise it is started here.

Operators have only the chart's rights. With DISPATCH_OPERATOR=pod, that of `space` is installed by the chart.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager

import pytest

from dispatch_sandbox import Sandbox, SandboxError
from harness import image
from harness.chart import SLURM_SECRETS, Release
from harness.forbidden import Forbidden
from harness.jobs import Space
from harness.kube import Kube
from harness.operator import Operator
from harness.proxy import Proxy
from harness.room import Room


def pytest_configure(config):
    if (place := os.environ.setdefault("DISPATCH_OPERATOR", "process")) not in ("process", "pod"):
        raise pytest.UsageError(f"DISPATCH_OPERATOR is {place!r}; set it to process or pod")
    if "DISPATCH_SANDBOX" not in os.environ:
        # In the environment, so that parallel workers find it.
        sandbox = Sandbox(tempfile.mkdtemp(prefix="dispatch-e2e-"))
        os.environ["DISPATCH_SANDBOX"] = str(sandbox.dir)
        config.add_cleanup(lambda: shutil.rmtree(sandbox.dir))
        config.add_cleanup(sandbox.down)
        try:
            sandbox.up()
        except SandboxError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture(scope="session")
def kube():
    return Kube(Sandbox(os.environ["DISPATCH_SANDBOX"]))


@pytest.fixture(scope="session")
def forbidden(kube):
    forbidden = Forbidden(kube.sandbox)
    yield forbidden
    forbidden.check()


@pytest.fixture(autouse=True)
def nothing_is_forbidden(forbidden):
    yield
    forbidden.check()


@contextmanager
def in_a_process(space, folder):
    operator = Operator(space.kube, space.name, folder / "log")
    try:
        operator.start()
        yield
    finally:
        operator.kill()
    assert "Traceback" not in operator.log.read_text()


@contextmanager
def in_a_pod(space, _folder):
    values = {"namespaces": [space.name], "backendSecrets": SLURM_SECRETS, "replicas": 1, "crds": {"install": False}}
    # Tests disturb node-2.
    values["nodeSelector"] = {"kubernetes.io/hostname": "node-1"}
    with image.published() as published, ExitStack() as cleanup:
        release = Release(space.kube, image=published, **values)
        cleanup.callback(release.remove)
        release.install()
        yield
        assert "Traceback" not in release.logs()
        assert [release.container(pod["metadata"]["name"])["restartCount"] for pod in release.pods()] == [0]


@pytest.fixture(scope="session")
def space(kube, forbidden, tmp_path_factory):
    """A namespace with a running operator, shared by the tests that disturb neither."""
    space, running = Space(kube), in_a_pod if os.environ["DISPATCH_OPERATOR"] == "pod" else in_a_process
    with ExitStack() as cleanup:
        cleanup.callback(space.clear)
        cleanup.enter_context(running(space, tmp_path_factory.mktemp("operator")))
        yield space


@pytest.fixture
def own_space(kube):
    """A namespace that only this test's `operator` serves."""
    space = Space(kube)
    yield space
    space.clear()


@pytest.fixture
def proxy(kube, tmp_path):
    proxy = Proxy(kube, tmp_path / "kubeconfig")
    yield proxy
    proxy.close()


@pytest.fixture
def operator(kube, own_space, proxy, tmp_path):
    """Not started yet. It reaches the cluster through `proxy`, which then signs every request as its account."""
    operator = Operator(kube, own_space.name, tmp_path / "operator.log", proxy=proxy)
    yield operator
    operator.kill()
    log = operator.log.read_text() if operator.process else ""
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def nodes(kube):
    """The sandbox, for cutting nodes off. They are healed afterwards. Mark the test `disruptive`."""
    yield kube.sandbox
    for node in kube.sandbox.nodes:
        kube.sandbox.heal(node)
        kube.kubectl("uncordon", node)
    for node in kube.sandbox.nodes:
        kube.await_node(node, ready=True)


@pytest.fixture
def room(kube):
    room = Room(kube)
    yield room
    room.remove()


@pytest.fixture
def one_slot(room):
    """Room for one rank, so that a second has to preempt the first."""
    room.set(1)
    return room.resources, room.priority()
