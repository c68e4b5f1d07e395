"""A cluster that gets Kubeflow and Kueue only after the operator has started."""

import pytest

from harness.jobs import sh
from standin import installing
from standin.fixtures import PARENTS, on


@pytest.mark.disruptive
def test_jobs_are_refused_for_what_is_missing_and_planned_again_when_it_arrives(kube, own_space, operator):
    installing.uninstall(kube)
    operator.start()
    jobs = {kind: own_space.run(sh("true"), planOnly=True, **on(kind)) for kind in PARENTS}
    queued = own_space.run(sh("true"), planOnly=True, queue="team-a")

    for job, words in (
        (jobs["TrainJob"], "Kubeflow Trainer 2.2 or later is not installed"),
        (jobs["PyTorchJob"], "Training Operator 1.9 is not installed"),
        (queued, "Kueue is not installed"),
    ):
        assert job.says(words)["refusal"]["class"] == "Unsupported"

    installing.install(kube)

    for job in (*jobs.values(), queued):
        assert "refusal" not in job.reaches("Planned")
    assert operator.process.poll() is None
