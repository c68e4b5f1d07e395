"""An uploaded folder as the working directory of every rank, on each backend."""

# ruff: noqa: F811

import asyncio
import os

import pytest
import yaml

from dispatch_operator.client import upload
from dispatch_operator.client.errors import ClusterError
from dispatch_operator.client.subjects import StoredBatch, StoredJob
from dispatch_operator.core.uploads import LABEL
from dispatch_operator.kube.api import Api
from harness.batches import Batch
from harness.jobs import causes, resubmit, unique
from harness.proxy import UNAVAILABLE
from harness.training import s3, torch_image  # noqa: F401
from harness.upstream import PARENTS, on
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

pytest_plugins = ["harness.upstream"]

# It fails unless its copy is whole and untouched, and then spoils that copy.
CHECK = """#!/bin/sh
set -e
[ "$(cat 'data/é 1')$(cat link)" = oneone ]
[ ! -e .env ]
[ -e from-setup ]
echo spoilt >'data/é 1'
"""
SETUP = ["test -x check.sh", "touch from-setup"]
LOCKED_DOWN = {"runAsUser": 1234, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


def code(folder, filler=0):
    (folder / "data").mkdir(parents=True)
    for name, text in {"check.sh": CHECK, "data/é 1": "one", ".env": "KEY=1"}.items():
        (folder / name).write_text(text)
    (folder / "check.sh").chmod(0o755)
    (folder / "link").symlink_to("data/é 1")
    (folder / "filler").write_bytes(os.urandom(filler))
    return folder


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Nearly all that a ConfigMap takes."""
    return upload.pack(code(tmp_path_factory.mktemp("code"), 2**20 - 2048))


def start(space, where, command, **spec):
    """`where` is pods, a kind of Kubeflow's or a Slurm backend."""
    manifest = space.manifest(command, **spec)
    if where.startswith("slurm"):
        del manifest["spec"]["pod"]
        manifest["spec"]["backend"] = where
    else:
        manifest["spec"]["pod"]["spec"]["containers"][0]["securityContext"] = LOCKED_DOWN
        manifest["spec"] |= on(where)
    return space.create(manifest)


def filled(job, archive):
    """Stores the archive for a job or batch that is only planned, and lets it run."""

    async def store():
        async with Api(str(job.kube.sandbox.kubeconfig)) as api:
            kind = StoredBatch if isinstance(job, Batch) else StoredJob
            await upload.store(api, archive, kind(job.kube.get(job.path)))

    asyncio.run(store())
    job.patch(planOnly=None)
    return job


def run(space, where, archive, command=("./check.sh",), setup=SETUP, **spec):
    field = upload.field(archive, "code")
    return filled(start(space, where, list(command), upload=field, setup=setup, planOnly=True, **spec), archive)


def test_each_rank_of_each_execution_starts_in_a_fresh_copy(served, hpc, archive):
    fails_once = ["sh", "-c", './check.sh || exit 9; [ "$DISPATCH_EPOCH" != 1000000 ] || exit 3']
    pods = {"gang": {}, "hangTimeout": "5m", "checkpoint": {"mode": "shared", "volume": "shared"}}
    rule = resubmit("non-zero-exit", exitCodes=[3])
    once = [run(served, kind, archive, nodes=2, **pods) for kind in ("pods", *PARENTS)]
    twice = [
        run(served, "pods", archive, fails_once, rules=[rule]),
        run(served, hpc.name, archive, fails_once, nodes=2, hangTimeout="5m", rules=[rule | {"action": "requeue"}]),
    ]

    assert [causes(job.ends("none", 180)) for job in once] == [["none"]] * 3
    assert [causes(job.ends("none", 180)) for job in twice] == [["non-zero-exit", "none"]] * 2


def test_a_tasks_working_dir_is_under_the_upload_and_the_batch_alone_owns_it(space, hpc, tmp_path):
    archive, batches = upload.pack(code(tmp_path)), {}
    tasks = {"command": ["test", "-f", "é 1"], "workingDir": "data", "count": 2}
    for backend, more in {"pods": {}, hpc.name: {"asArray": True, "groupSize": 2}}.items():
        field = upload.field(archive, "sweep")
        batch = Batch(space, {"backend": backend, "upload": field}, sweep=tasks, planOnly=True, **more)
        batches[field["configMap"]] = filled(batch, archive)

    for name, batch in batches.items():
        assert batch.ends("none")["tasks"]["succeeded"] == 2
        assert owners(space, name) == [batch.uid]


def test_an_upload_that_is_gone_or_differs_is_a_failed_launch(served, hpc, tmp_path):
    archive = upload.pack(code(tmp_path))
    ours, unmarked, gone = (upload.field(archive, "code") for _ in range(3))
    served.kube.call("POST", f"{served.core}/configmaps", upload.config_map(archive, ours))
    document = upload.config_map(archive, unmarked) | {"metadata": {"name": unmarked["configMap"]}}
    served.kube.call("POST", f"{served.core}/configmaps", document)
    cases = [
        ("pods", gone, "is gone"),
        ("TrainJob", ours | {"sha256": "0" * 64}, "does not match"),
        (hpc.name, gone, "is gone"),
        (hpc.name, unmarked, f"lacks the label {LABEL}"),
        (hpc.name, ours | {"sha256": "0" * 64}, "matches sha256"),
    ]

    jobs = [start(served, where, ["true"], upload=field) for where, field, _ in cases]
    no_tar = start(served, hpc.name, ["true"], upload=ours, setup=["PATH=/nowhere", "dispatch_upload"])

    for job, (_, _, words) in zip(jobs, cases, strict=True):
        assert words in job.ends("launch-failed")["outcome"]["detail"]
    assert "there is no tar" in no_tar.ends("launch-failed")["executions"][0]["detail"]
    until(lambda: len(owners(served, ours["configMap"])) == 3, "each job that names it to own it")
    assert owners(served, unmarked["configMap"]) == []


def test_a_rerun_keeps_the_upload_until_it_is_deleted_too(space, tmp_path):
    first = run(space, "pods", upload.pack(code(tmp_path)))
    first.ends("none")
    manifest = yaml.safe_load(space.kube.kubectl("dispatch", "rerun", "-n", space.name, first.name).stdout)
    name = manifest["spec"]["upload"]["configMap"]
    second = space.create(manifest | {"spec": manifest["spec"] | {"planOnly": True}})
    until(lambda: owners(space, name) == [first.uid, second.uid], "a second owner")

    first.delete()
    until(lambda: owners(space, name) == [second.uid], "the first owner to go")
    second.patch(planOnly=None)
    second.ends("none")
    second.delete()

    until(lambda: space.kube.get(f"{space.core}/configmaps/{name}") is None, "the upload to go")


def test_a_large_folder_goes_through_a_bucket(space, hpc, s3, torch_image, tmp_path, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    large = upload.pack(code(tmp_path, 9 * 2**20), f"s3://checkpoints/{unique('upload')}")
    obstore = f'export PATH={space.kube.sandbox.slurm_torch}:"$PATH"'

    jobs = [
        run(space, "pods", large, image=torch_image, env=s3),
        run(space, hpc.name, large, env=s3, setup=[obstore, "dispatch_upload", *SETUP]),
        run(space, hpc.name, large, env=s3, setup=[obstore, "touch from-setup"]),
    ]
    field = {"sha256": large.sha256, "url": "s3://checkpoints/missing.tar.gz"}
    missing = start(space, "pods", ["true"], image=torch_image, env=s3, upload=field)

    for job in jobs:
        job.ends("none")
    assert "cannot read s3://checkpoints/missing.tar.gz" in missing.ends("launch-failed")["outcome"]["detail"]
    with pytest.raises(ClusterError, match="cannot store the upload in s3://no-such-bucket"):
        run(space, "pods", upload.Archive(b"", 1, bucket="s3://no-such-bucket"))


def owners(space, name):
    metadata = space.kube.get(f"{space.core}/configmaps/{name}")["metadata"]
    return [owner["uid"] for owner in metadata.get("ownerReferences", ())]


def test_a_ttl_hands_the_upload_over_to_a_rerun_before_it_deletes(own_space, operator, proxy, tmp_path):
    operator.start()
    first = run(own_space, "pods", upload.pack(code(tmp_path)))
    first.ends("none")
    operator.kill()
    manifest = yaml.safe_load(own_space.kube.kubectl("dispatch", "rerun", "-n", own_space.name, first.name).stdout)
    second = own_space.create(manifest | {"spec": manifest["spec"] | {"planOnly": True}})
    first.patch(ttlAfterFinished="0s")
    proxy.add("PATCH", "/configmaps/", answer=UNAVAILABLE, times=6)

    operator.start()

    name = manifest["spec"]["upload"]["configMap"]
    until(lambda: owners(own_space, name) == [second.uid], "the first owner to go")
