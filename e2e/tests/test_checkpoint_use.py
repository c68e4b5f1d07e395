"""A retried task finds its checkpoint, and a job that never calls the helper is warned, on every backend."""

# ruff: noqa: F811

import pytest

from dispatch_operator.api.names import API_VERSION
from harness.batches import Batch
from harness.jobs import Job, causes, resubmit, sh, unique
from harness.training import s3, torch_image  # noqa: F401
from harness.upstream import on
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

pytest_plugins = ["harness.upstream"]

HELPER = '"$DISPATCH_HELPERS/dispatch-checkpoint"'
FIRST_RUN = '[ "$DISPATCH_EPOCH" = 1000000 ]'
AWAIT_GO = 'until [ -e "$DISPATCH_JOB.go" ]; do sleep 0.2; done'
ON_A_VOLUME = {"checkpoint": {"volume": "shared"}, "workingDir": "/mnt/shared"}
# Task 1 publishes and fails, fails again before it reaches the helper, and then resumes.
THIRD_TIME_LUCKY = f"""
[ $DISPATCH_TASK_INDEX = 1 ] || exit 0
case $DISPATCH_JOB in *-p2) exit 1 ;; esac
from=$({HELPER} resume)
[ -z "$from" ] || exec cp "$from" "$BATCH.resumed"
echo 50 >"$DISPATCH_CHECKPOINT_DIR/s50"
{HELPER} publish 50 "$DISPATCH_CHECKPOINT_DIR/s50"
exit 1
"""
TWO_TASKS = {"sweep": {"command": ["sh", "-ec", THIRD_TIME_LUCKY], "count": 2}, "groupSize": 2}


def warns(job):
    return job.until(lambda status: "checkpointWarning" in status, "the warning")["checkpointWarning"]


def slurm_batch(hpc, template, **spec):
    name, path = unique("batch"), hpc.space.batches
    template = {"backend": hpc.name, "workingDir": hpc.folder, "env": {"BATCH": name}} | template
    body = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": name}}
    batch = Job(hpc.space, hpc.space.kube.call("POST", path, body | {"spec": {"template": template} | spec}))
    batch.path = f"{path}/{name}"
    return batch


def bucket(kube):
    """The fields with which a Slurm job keeps its checkpoints in the sandbox's bucket."""
    setup = [f"export PATH={kube.sandbox.slurm_torch}:$PATH", f". {kube.sandbox.slurm_s3_file}"]
    return {"setup": setup, "checkpoint": {"url": f"s3://checkpoints/{unique('use')}"}}


@pytest.mark.usefixtures("s3", "torch_image")
def test_a_retried_task_resumes_even_if_its_first_job_is_deleted_and_its_second_never_got_that_far(served, hpc):
    batches = [
        Batch(served, ON_A_VOLUME, **TWO_TASKS, asArray=True),
        Batch(served, ON_A_VOLUME | on("TrainJob"), **TWO_TASKS),
        slurm_batch(hpc, bucket(served.kube), **TWO_TASKS),
    ]
    for batch in batches:
        batch.ends("non-zero-exit")
        first = f"{served.jobs}/{batch.name}-0"
        served.kube.call("DELETE", first)
        until(lambda first=first: not served.kube.get(first), "the first job to go")
        batch.answer("retry-failed")
    for batch in batches:
        batch.ends("non-zero-exit")
        batch.answer("retry-failed")

    for batch in batches:
        batch.ends("none")
        assert (served.shared / f"{batch.name}.resumed").read_text() == "50\n"


@pytest.fixture(params=["pods", "PyTorchJob", "slurm"])
def run(request, served, hpc):
    """Starts a job that is run again, on Slurm by Slurm itself, if it exits non-zero."""
    if request.param == "slurm":
        rules = [{"causes": ["non-zero-exit"], "action": "requeue", "budget": 1}]
        return lambda script, **spec: hpc.run(script, rules=rules, checkpoint={"path": hpc.folder}, **spec)
    fields = ON_A_VOLUME | ({} if request.param == "pods" else on(request.param))
    return lambda script, **spec: served.run(sh(script), rules=[resubmit("non-zero-exit")], **fields, **spec)


def test_only_a_job_that_never_calls_the_helper_is_left_with_a_warning(run):
    trial = run("true")
    one_rank = run(f"[ $DISPATCH_RANK = 0 ] || {HELPER} resume >/dev/null 2>&1", nodes=2)
    assert "would have started from zero" in trial.ends("none")["checkpointWarning"]
    assert "checkpointWarning" not in one_rank.ends("none")

    never, late = (run(f"{FIRST_RUN} && exit 1; {AWAIT_GO}; {last}") for last in ("true", f"{HELPER} resume"))
    for job in never, late:
        assert "set spec.checkpoint.framework" in warns(job)
        job.go()

    status = never.ends("none")
    assert (causes(status), status.get("escalations")) == (["non-zero-exit", "none"], None)
    for command in ("describe", "dj"), ("dispatch", "status"):
        assert "A rerun started from zero" in never.kube.kubectl(*command, never.name, "-n", never.space.name).stdout
    assert "checkpointWarning" not in late.ends("none")


def test_the_warning_follows_an_eviction_and_goes_while_the_job_runs_once_it_calls_the_helper(space):
    script = f"{FIRST_RUN} && exec sleep 600; {AWAIT_GO}; {HELPER} resume; exec sleep 600"
    job = space.run(sh(script), rules=[resubmit("preempted")], **ON_A_VOLUME)
    job.has_run(1)

    job.evict()
    warns(job)
    job.go()

    assert job.until(lambda status: "checkpointWarning" not in status, "no warning")["phase"] == "Running"
    job.delete()


@pytest.mark.usefixtures("s3", "torch_image")
def test_slurm_removes_each_ranks_scratch_folder_however_the_run_ends(hpc):
    # The shared folder stands in for each node's own, so that the test can see it.
    scratch = hpc.space.shared / unique("scratch")
    scratch.mkdir()
    scratch.chmod(0o777)
    fields = bucket(hpc.space.kube) | {"nodes": 2, "env": {"TMPDIR": f"{hpc.folder}/{scratch.name}"}}
    stage = 'touch "$DISPATCH_CHECKPOINT_DIR/part-$DISPATCH_RANK"'
    script = f"{stage}; {AWAIT_GO}; [ $DISPATCH_RANK = 0 ] && exec sleep 600; exit 3"

    for cause in "non-zero-exit", "cancelled":
        job = hpc.run(script, **fields)
        until(lambda: len(list(scratch.rglob("part-*"))) == 2, "both ranks to stage a file")
        assert len({file.parent for file in scratch.rglob("part-*")}) == 1, "the path is the same on every node"
        job.patch(cancel=True) if cause == "cancelled" else job.go()
        job.ends(cause)
        until(lambda: not list(scratch.iterdir()), "the scratch folders to go", timeout=30)
