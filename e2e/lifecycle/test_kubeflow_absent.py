"""A cluster that gets Kubeflow and Kueue only after the operator has started. It needs a sandbox of its own."""

import pytest

from dispatch_sandbox import Sandbox
from harness.jobs import Space, sh
from harness.kube import Kube
from harness.operator import Operator
from harness.upstream import PARENTS, Queues, Upstream, on

pytestmark = pytest.mark.upstream


@pytest.fixture
def space(tmp_path):
    sandbox = Sandbox(tmp_path / "sandbox")
    try:
        sandbox.up()
        yield Space(Kube(sandbox))
    finally:
        sandbox.down()


@pytest.fixture
def operator(space, tmp_path):
    operator = Operator(space.kube, space.name, tmp_path / "operator.log")
    yield operator
    operator.kill()
    assert "Traceback" not in operator.log.read_text()


@pytest.mark.timeout(600)
def test_jobs_are_refused_for_what_is_missing_and_planned_again_when_it_arrives(space, operator):
    operator.start()
    jobs = {kind: space.run(sh("true"), planOnly=True, **on(kind)) for kind in PARENTS}
    queued = space.run(sh("true"), planOnly=True, queue="team-a")

    for job, words in (
        (jobs["TrainJob"], "Kubeflow Trainer 2.2 or later is not installed"),
        (jobs["PyTorchJob"], "Training Operator 1.9 is not installed"),
        (queued, "Kueue is not installed"),
    ):
        assert job.says(words)["refusal"]["class"] == "Unsupported"

    # Kueue comes first, so it has to notice Kubeflow too.
    space.kube.sandbox.add_kueue()
    Upstream(space.kube).serve(space)

    for job in (*jobs.values(), queued):
        assert "refusal" not in job.reaches("Planned")
    space.run(sh("true"), queue=Queues(space.kube).add(space, pods=1), **on("TrainJob")).ends("none", timeout=240)
    assert operator.process.poll() is None
