"""What the plan says of `gang`, on each backend and for batches."""

import pytest

from cli.plugin import job, lines, run, stream
from cli.test_drill import SLURM

KUBEFLOW = {"backend": "kubeflow", "kubeflow": {"kind": "PyTorchJob"}}


def verdict(document):
    return lines(run("plan", "--offline", "-o", "json", "-f", "-", stdin=stream(SLURM, document)))[0]


def batch(template, **spec):
    fields = {"template": {"image": "busybox", **template}, "sweep": {"command": ["true"], "count": 2}, **spec}
    return job("sweep") | {"kind": "DispatchBatch", "spec": fields}


@pytest.mark.parametrize("backend", [{}, KUBEFLOW])
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"nodes": 2, "gang": {}}, ["No rank starts until all 2 have a node. If only some have one after 2m"]),
        ({"nodes": 2}, ["With neither gang nor queue"]),
        ({"nodes": 2, "queue": "team"}, []),
        ({"gang": {}}, []),
    ],
)
def test_the_plan_says_what_happens_on_a_full_cluster(backend, fields, words):
    summary = verdict(job(**backend, **fields))["plan"]["summary"]

    said = [line for line in summary if "No rank starts" in line or "neither gang" in line]
    assert [line[: len(start)] for line, start in zip(said, words, strict=True)] == words


@pytest.mark.parametrize(
    "document",
    [
        job(nodes=2, gang={}, queue="team"),
        job(nodes=2, gang={}, queue="team", **KUBEFLOW),
        job(nodes=2, gang={}, backend="hpc"),
        job(nodes=2, gang={}, array=True),
        job(nodes=2, gang={"timeout": "0"}),
        job(nodes=2, gang={}, pod={"spec": {"activeDeadlineSeconds": 60}}),
        job(nodes=2, gang={}, pod={"spec": {"initContainers": [{"name": "dispatch-barrier", "image": "i"}]}}),
        batch({"gang": {}}, asArray=True, groupSize=2),
    ],
)
def test_a_gang_is_refused_by_name_where_it_cannot_work(document):
    assert "gang" in verdict(document)["refusal"]["message"]
