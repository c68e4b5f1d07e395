"""One cluster serves the whole run. DISPATCH_SANDBOX names one that is already up; otherwise it is started here."""

import os
import shutil
import tempfile

import pytest

from dispatch_sandbox import Sandbox, SandboxError
from harness.jobs import Space
from harness.kube import Kube
from harness.operator import Operator
from harness.proxy import Proxy
from harness.room import Room


def pytest_configure(config):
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
def space(kube, tmp_path_factory):
    """A namespace with a running operator, shared by the tests that disturb neither."""
    space = Space(kube)
    operator = Operator(kube, space.name, tmp_path_factory.mktemp("operator") / "log").start()
    yield space
    operator.kill()
    space.clear()
    assert "Traceback" not in operator.log.read_text()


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
    """Not started yet. It reaches the cluster through `proxy`."""
    operator = Operator(kube, own_space.name, tmp_path / "operator.log", proxy.kubeconfig)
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
