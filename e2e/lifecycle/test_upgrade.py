"""An upgrade from the last release. It changes the CRDs, so it has a sandbox of its own."""

from contextlib import ExitStack

import pytest

from dispatch_operator.api.names import API_VERSION
from dispatch_sandbox import Sandbox
from harness.batches import Batch, sweep
from harness.forbidden import Forbidden
from harness.jobs import AWAIT_GO, Space, causes, resubmit, sh
from harness.kube import Kube
from harness.manual import CHECKOUT, examples
from harness.operator import Operator
from harness.released import Released, in_checkout
from harness.upstream import Upstream, on
from harness.waiting import until
from release.stored import RESOURCES, differences, label
from slurm.site import Site

pytestmark = pytest.mark.upstream

RELEASE = "be31a3e"
ONCE = [(1_000_000, 0)]
# These scripts run in the namespace's shared folder, whose path differs between pods and Slurm.
AWAIT_GO_HERE = 'until [ -e "$DISPATCH_JOB.go" ]; do sleep 0.2; done'
TRAIN = f"""
    set -e
    helper=$DISPATCH_HELPERS/dispatch-checkpoint
    from=$("$helper" resume)
    [ -z "$from" ] || exec cp "$from" "$DISPATCH_JOB.resumed-$DISPATCH_RANK"
    [ "$DISPATCH_RANK" = 0 ] || exec sleep 900
    echo "saved in $DISPATCH_EPOCH" >"$DISPATCH_CHECKPOINT_DIR/step"
    "$helper" publish 1 "$DISPATCH_CHECKPOINT_DIR/step"
    touch "$DISPATCH_JOB.saved"
    {AWAIT_GO_HERE}
    exit 75
"""


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    try:
        sandbox.up()
        yield Kube(sandbox)
    finally:
        sandbox.down()


@pytest.fixture
def released(tmp_path):
    if not in_checkout(RELEASE):
        pytest.skip(f"this checkout lacks the commit {RELEASE}; fetch the whole history")
    return Released(RELEASE, tmp_path / "release")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def apply_todays_crds(kube):
    kube.kubectl("apply", "--server-side", f"--filename={CHECKOUT / 'crds'}")


def history(job):
    return {field: job.status.get(field) for field in ("phase", "specHash", "submissions", "executions", "hold")}


@pytest.mark.timeout(600)
def test_jobs_that_the_release_started_go_on_under_todays_operator(kube, released, cleanup, tmp_path):
    released.install_crds(kube)
    space = Upstream(kube).serve(Space(kube))
    hpc = Site(kube).backend(space)
    old = Operator(kube, space.name, tmp_path / "old.log", program=released.program)
    new = Operator(kube, space.name, tmp_path / "new.log")
    cleanup.callback(Forbidden(kube.sandbox).check)
    for operator in old, new:
        cleanup.callback(operator.kill)
    old.start()

    training = {"nodes": 2, "rules": [resubmit("non-zero-exit")]}
    trainers = [hpc.run(TRAIN, checkpoint={"path": hpc.folder}, **training)]
    steady = [hpc.run(AWAIT_GO_HERE)]
    for kind in "pods", "TrainJob", "PyTorchJob":
        place = {"workingDir": "/mnt/shared", **on(kind)}
        trainers.append(space.run(sh(TRAIN), checkpoint={"volume": "shared"}, **training, **place))
        steady.append(space.run(sh(AWAIT_GO), **place))
    hold = {"causes": ["non-zero-exit"], "action": "hold", "holdFor": "1h"}
    held = space.run(sh("[ $DISPATCH_EPOCH = 2000000 ]"), rules=[hold])
    waiting = space.run(sh("true"), after=[steady[1].name])
    unwatched = space.run(sh(AWAIT_GO))
    second_half_waits = "[ $DISPATCH_TASK_INDEX -lt 3 ] || until [ -e /mnt/shared/$BATCH.go ]; do sleep 0.2; done"
    batch = Batch(space, sweep=sweep(6, second_half_waits), groupSize=2, shuffle=False, maxActiveJobs=1)
    for job in trainers:
        job.has_run(2)
        until((space.shared / f"{job.name}.saved").exists, f"the checkpoint of {job.name}")
    for job in *trainers, *steady, unwatched:
        job.reaches("Running")
    held.until(lambda status: "announcedAt" in status.get("hold", {}), "the hold")
    held.until(lambda status: status["submissions"][0]["attempts"][0].get("cleared"), "its pod to be seen to end")
    waiting.until(lambda status: "uid" in status["dependencies"][0], "the job that it waits for")
    until(lambda: 3 in batch.runs(), "half of the batch", show=lambda: batch.status)

    old.kill()
    before = {job: history(job) for job in (*trainers, *steady, held, waiting)}
    apply_todays_crds(kube)
    unwatched.go()
    until(lambda: unwatched.pods()[0]["status"]["phase"] == "Succeeded", "a job to end while no operator runs")
    (protecting,) = (example.text for example in examples("sh") if "do-not-disrupt" in example.text)
    kube.shell(protecting)
    new.start()

    for job, stored in before.items():
        # An answer is recorded only once today's operator has looked at the job.
        assert job.answer("ack", "no-such-escalation")["result"] == "ignored"
        assert differences(stored, history(job)) == []
    assert waiting.runs() == []
    for job in *trainers, *steady, batch:
        job.go()
    held.follow(before[held]["hold"]["detail"])

    for job in *steady, unwatched, waiting:
        assert causes(job.ends("none")) == ["none"]
        assert job.runs() == ONCE
    for job in trainers:
        assert causes(job.ends("none")) == ["non-zero-exit", "none"]
        assert job.runs() == [(1_000_000, 0), (1_000_000, 1), (2_000_000, 0), (2_000_000, 1)]
        for rank in 0, 1:
            assert (space.shared / f"{job.name}.resumed-{rank}").read_text() == "saved in 1000000\n"
    assert causes(held.ends("none")) == ["non-zero-exit", "none"]
    assert held.runs() == [(1_000_000, 0), (2_000_000, 0)]
    assert batch.ends("none")["tasks"]["succeeded"] == 6
    assert batch.runs() == dict.fromkeys(range(6), 1)
    assert {pod["metadata"]["annotations"].get("karpenter.sh/do-not-disrupt") for pod in space.pods()} == {"true"}
    assert "Traceback" not in new.log.read_text()


def test_todays_crds_accept_every_stored_resource_and_give_it_back_whole(kube):
    apply_todays_crds(kube)
    unserved = Space(kube)
    paths = {
        "DispatchJob": unserved.jobs,
        "DispatchBatch": unserved.batches,
        "DispatchBackend": f"/apis/{API_VERSION}/dispatchbackends",
    }
    assert {resource["kind"] for resource in RESOURCES} == set(paths)

    for number, resource in enumerate(RESOURCES):
        path, name = paths[resource["kind"]], f"stored-{number}"
        copy = kube.call("POST", path, resource | {"metadata": {"name": name}}, fieldValidation="Strict")
        if "status" in resource:
            kube.call("PUT", f"{path}/{name}/status", copy | {"status": resource["status"]}, fieldValidation="Strict")

        stored = {key: value for key, value in resource.items() if key != "metadata"}
        assert differences(stored, kube.get(f"{path}/{name}")) == [], label(resource)
