"""The Python client, on the real cluster."""

import _thread
import asyncio
import json
import os
import pickle
import subprocess
import sys
import threading

import pytest

from dispatch_operator import (
    AmbiguousError,
    Batch,
    BatchSpec,
    Client,
    ClusterError,
    HeldError,
    JobCancelledError,
    JobFailedError,
    JobSpec,
    JobTemplate,
    NameTakenError,
    NotApplicableError,
    NotFoundError,
    RefusedError,
    ResultError,
    Sweep,
    WaitTimeoutError,
)
from dispatch_operator.api.names import API_VERSION
from harness.jobs import AWAIT_GO, Job, sh, unique
from harness.manual import CHECKOUT
from harness.proxy import UNAVAILABLE
from harness.waiting import until

PATIENCE = 120
PLANNED = {"image": "busybox", "command": ["true"], "planOnly": True}


@pytest.fixture
def client(space):
    return Client(space.name, kubeconfig=space.kube.sandbox.kubeconfig)


@pytest.fixture
def unreliable(space, proxy):
    return Client(space.name, kubeconfig=proxy.kubeconfig)


def go(space, job):
    (space.shared / f"{job.name}.go").touch()


def stored(space, name):
    return space.kube.get(f"{space.jobs}/{name}")


def test_a_folder_runs_and_gives_its_result_and_output_where_an_event_loop_is_running(client, tmp_path):
    (tmp_path / "train.sh").write_text('echo training; echo \'{"loss": 0.5}\' > "$DISPATCH_RESULT"')
    spec = JobSpec(image="busybox", command=["sh", "train.sh"])

    async def cell():
        job = client.submit(spec, upload=tmp_path)
        return job, list(job.logs(follow=True)), job.result(PATIENCE)

    job, followed, result = asyncio.run(cell())

    assert (followed, job.logs(), result) == (["training\n"], "training\n", {"loss": 0.5})
    assert repr(job) == f"<Job dj/{job.name} in {client.namespace}, last seen Succeeded>"
    assert repr(job.status()).startswith("JobStatus(phase='Succeeded', message=")
    assert pickle.loads(pickle.dumps(job)).wait(0).plan.resolved == client.plan(spec, upload=tmp_path).resolved
    assert client.get(f"dj/{job.name}") == job


def test_each_bad_end_is_an_exception_that_says_why(client, space):
    failing = client.submit(space.manifest(sh("echo 'torch.OutOfMemoryError: CUDA out of memory.'; exit 7")))
    garbled = client.submit(space.manifest(sh('echo "{loss" > "$DISPATCH_RESULT"')))
    silent = client.submit(space.manifest(["true"]))
    waiting = client.submit(space.manifest(["true"], after=["nothing"]))

    with pytest.raises(JobFailedError, match="CUDA out of memory") as failure:
        failing.result(PATIENCE)
    error = pickle.loads(pickle.dumps(failure.value))
    assert (error.cause, error.reason, error.exit_code) == ("non-zero-exit", "gpu-out-of-memory", 7)
    failing.ack(note="seen")
    assert not failing.status().is_true("Escalated")
    with pytest.raises(ResultError, match="JSON"):
        garbled.result(PATIENCE)
    assert silent.result(PATIENCE) is None
    waiting.cancel()
    with pytest.raises(JobCancelledError):
        waiting.wait(0)


def test_a_hold_is_reported_and_released_and_neither_a_timeout_nor_an_interrupt_stops_the_job(client, space, caplog):
    hold = {"causes": ["non-zero-exit"], "action": "hold", "holdFor": "1h"}
    job = client.submit(space.manifest(sh('test -e "/mnt/shared/$DISPATCH_JOB.go" || exit 4'), rules=[hold]))

    with pytest.raises(HeldError) as held:
        job.wait(PATIENCE, raise_on_hold=True)
    assert (held.value.cause, held.value.exit_code) == ("non-zero-exit", 4)
    with pytest.raises(WaitTimeoutError, match=r"and goes on\. Held"):
        job.wait(0)
    assert "To answer: release()" in caplog.text

    caplog.clear()
    threading.Thread(target=lambda: until(lambda: caplog.text, "the wait") and _thread.interrupt_main()).start()
    with pytest.raises(KeyboardInterrupt):
        job.wait(PATIENCE)

    go(space, job)
    job.release()
    assert len(job.wait(PATIENCE).executions) == 2


def test_a_failed_batch_gives_its_rows_and_can_be_retried(client, space):
    pod = space.manifest([])["spec"]["pod"]
    script = 'echo "x is $X"; [ $X = 1 -o -e /mnt/shared/mended ] && echo "{\\"x\\": $X}" > "$DISPATCH_RESULT"'
    sweep = Sweep(command=["sh", "-c", script], matrix={"X": ["1", "2"]})
    batch = client.submit(BatchSpec(template=JobTemplate(image="busybox", pod=pod), sweep=sweep, group_size=0))

    with pytest.raises(JobFailedError) as failure:
        batch.result(PATIENCE)

    assert [(row.state, row.result) for row in failure.value.rows] == [("succeeded", {"x": 1}), ("failed", None)]
    assert batch.rows() == failure.value.rows
    assert batch.logs(task=1) == "x is 2\n"
    (space.shared / "mended").touch()
    batch.retry_failed()
    assert [row.result for row in batch.result(PATIENCE)] == [{"x": 1}, {"x": 2}]


def test_a_refusal_creates_nothing_not_even_the_other_jobs_of_its_file(unreliable, space, proxy, tmp_path):
    job = space.manifest(["true"], "first", after=["second"])
    spec = {"template": {"image": "busybox", "after": ["first"]}, "sweep": {"command": ["true"], "count": 1}}
    batch = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": "second"}, "spec": spec}
    (file := tmp_path / "all.json").write_text("".join(map(json.dumps, [space.manifest(["true"]), job, batch])))

    with pytest.raises(RefusedError, match="first -> dbatch/second -> first"):
        unreliable.submit_all(file)
    with pytest.raises(RefusedError) as refusal:
        unreliable.submit(PLANNED | {"nodse": 2}, upload=tmp_path)

    assert (refusal.value.cause, "did you mean nodes?" in refusal.value.reason) == ("Invalid", True)
    assert proxy.writes == []


def test_a_handle_never_touches_a_later_job_of_its_name(client, space):
    old = client.submit(PLANNED, name=(name := unique("same")))
    assert old.wait(PATIENCE).phase == "Planned"
    with pytest.raises(NotApplicableError, match="only planned"):
        old.result()
    with pytest.raises(NameTakenError):
        client.submit(PLANNED, name=name)

    Job(space, stored(space, name)).delete()
    until(lambda: not stored(space, name), "the deletion")
    new = client.submit(PLANNED, name=name)

    for method in (old.cancel, old.wait, old.status, old.logs):
        with pytest.raises(NotFoundError, match="replaced"):
            method()
    assert "cancel" not in stored(space, name)["spec"]
    client.submit({"template": {"image": "busybox"}, "tasks": [{"command": ["true"]}], "planOnly": True}, name=name)
    with pytest.raises(AmbiguousError):
        client.get(name)
    assert (client.get(f"dj/{name}"), type(client.get(f"dbatch/{name}"))) == (new, Batch)


@pytest.mark.parametrize("arrives", [True, False])
def test_a_create_without_an_answer_makes_one_job(unreliable, space, proxy, arrives):
    lost = proxy.add("POST", "dispatchjobs", forward=arrives, answer=UNAVAILABLE)
    prefix = unique("once")

    job = unreliable.submit(space.manifest(["true"], planOnly=True) | {"metadata": {"generateName": prefix}})

    made = [one["metadata"] for one in space.kube.items(space.jobs) if one["metadata"]["name"].startswith(prefix)]
    assert (len(lost.caught), [one["uid"] for one in made]) == (1, [job.uid])


def test_a_job_with_a_ttl_cannot_run_until_its_create_is_answered_and_gives_its_result_once_deleted(
    unreliable, space, proxy
):
    lost = proxy.add("POST", "dispatchjobs", forward=True, answer=UNAVAILABLE)
    proxy.add("PATCH", "dispatchjobs", forward=True, answer=UNAVAILABLE)

    job = unreliable.submit(space.manifest(sh("""echo '{"n": 1}' > "$DISPATCH_RESULT" """), ttlAfterFinished="0s"))
    until(lambda: not stored(space, job.name), "the deletion")

    assert lost.caught[0]["spec"]["planOnly"] is True
    assert job.result(PATIENCE) == job.result(0) == {"n": 1}


def test_a_job_whose_upload_cannot_be_stored_is_deleted_and_a_planned_one_stays_planned(
    unreliable, space, proxy, tmp_path
):
    (code := tmp_path / "code").mkdir()
    (code / "train.sh").write_text("true")
    proxy.add("POST", "configmaps", answer=(403, {"message": "configmaps is forbidden"}))

    with pytest.raises(ClusterError, match="configmaps is forbidden"):
        unreliable.submit(PLANNED | {"planOnly": False}, name=(name := unique("upload")), upload=code)
    until(lambda: not stored(space, name), "the deletion")

    job = unreliable.submit(PLANNED, name=name, upload=code)
    spec = stored(space, name)["spec"]
    owners = space.kube.get(f"{space.core}/configmaps/{spec['upload']['configMap']}")["metadata"]["ownerReferences"]
    assert (spec["planOnly"], [owner["uid"] for owner in owners]) == (True, [job.uid])


def test_a_wait_outlasts_an_outage_but_not_a_lasting_refusal(unreliable, space, proxy):
    job = unreliable.submit(space.manifest(sh(AWAIT_GO)))

    outage = proxy.add("GET", "", times=float("inf"), answer=UNAVAILABLE)
    with pytest.raises(WaitTimeoutError, match="last request failed"):
        job.wait(0.1)
    outage.times = 2
    blip = proxy.add("GET", job.name, answer=UNAVAILABLE, then=lambda: go(space, job))
    assert (job.wait(PATIENCE).phase, len(blip.caught)) == ("Succeeded", 1)

    proxy.add("GET", job.name, times=float("inf"), answer=(403, {"message": "it is forbidden"}))
    with pytest.raises(ClusterError, match="it is forbidden"):
        job.wait(PATIENCE)


def test_the_optuna_study_finds_the_best_rate_although_a_trial_fails(space):
    environment = os.environ | {"KUBECONFIG": str(space.kube.sandbox.kubeconfig)}
    command = [sys.executable, CHECKOUT / "examples/optuna_study.py", space.name]

    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)

    assert done.returncode == 0, done.stderr
    *trials, best = (line.split() for line in done.stdout.splitlines())
    assert (len(trials), trials[0][1], best) == (4, "FAIL", ["best:", "lr=0.1", "loss=0.0"])
    for name, state, rate, _ in trials:
        assert (state == "FAIL") == (float(rate) > 0.5) == (stored(space, name)["status"]["phase"] == "Failed")
