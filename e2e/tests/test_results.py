"""What jobs and tasks write to DISPATCH_RESULT, on real pods and real Slurm."""

# ruff: noqa: F811

import json

import pytest

from dispatch_operator.api.names import BATCH_LABEL, JOB_LABEL
from harness.batches import Batch, sweep
from harness.jobs import resubmit, sh
from harness.text import AWKWARD
from harness.upstream import on
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

pytest_plugins = ["harness.upstream"]

BY_RANK = """echo "{\\"rank\\": $DISPATCH_RANK}" >"$DISPATCH_RESULT\""""
PADDED = """printf '{"task": %d, "pad": "%0*d"}' $DISPATCH_TASK_INDEX $PAD 0 >"$DISPATCH_RESULT\""""
EVERY_KIND = """
case $DISPATCH_TASK_INDEX in
  0) printf %s "$AWKWARD" >"$DISPATCH_RESULT" ;;
  1) sleep 1 ;;
  2) echo '{"loss": NaN}' >"$DISPATCH_RESULT"; echo "RuntimeError: CUDA out of memory."; exit 1 ;;
  3) echo "{'loss': 1}" >"$DISPATCH_RESULT" ;;
  4) seq 1000 >"$DISPATCH_RESULT" ;;
esac"""


def rows(subject):
    printed = subject.kube.kubectl("dispatch", "results", subject.name, "-n", subject.space.name, "-ojson").stdout
    return [json.loads(line) for line in printed.splitlines()]


def test_a_jobs_result_is_that_of_rank_0_and_outlives_its_pods(served, hpc):
    jobs = [served.run(sh(BY_RANK), nodes=2), served.run(sh(BY_RANK), **on("TrainJob")), hpc.run(BY_RANK, nodes=2)]

    for job in jobs:
        assert json.loads(job.reaches("Succeeded")["result"]) == {"rank": 0}
    served.kube.kubectl("delete", "pods", "-n", served.name, "-l", f"{JOB_LABEL}={jobs[0].name}")
    assert [(row["state"], row["result"]) for job in jobs for row in rows(job)] == [("succeeded", {"rank": 0})] * 3


def test_a_bad_result_is_reported_and_a_log_is_not_taken_for_one(space):
    malformed = space.run(sh('echo loss=1 >"$DISPATCH_RESULT"'))
    large = space.run(sh(f"PAD=9000 DISPATCH_TASK_INDEX=0; {PADDED}"))
    logged = space.run(sh("""echo '{"level": "error"}'; exit 1"""))
    failed = space.run(sh(f"echo diverged; {BY_RANK}; exit 1"))
    torn = space.run(sh("""printf '{"loss": ' >"$DISPATCH_RESULT"; printf '{"level": "error"}\\n%.0s' 1 2; exit 1"""))
    two_lines = space.run(sh("""printf '{"level": "error"}\\n%.0s' 1 2; exit 1"""))

    assert "is not JSON" in malformed.ends("none")["resultWarning"]
    assert "is not JSON" in until(lambda: malformed.events(reason="ResultNotKept"), "the Event")[0]["message"]
    assert "larger than the limit of 2 KiB" in large.ends("none")["resultWarning"]
    assert "is not JSON" in torn.ends("non-zero-exit")["resultWarning"]
    for job in logged, two_lines:
        assert not job.ends("non-zero-exit").keys() & {"result", "resultWarning"}
    assert failed.ends("non-zero-exit")["result"] == '{"rank": 0}'


@pytest.mark.parametrize(
    ("backend", "packing"), [("pods", {"groupSize": 4}), ("slurm", {"chunks": 1, "asArray": True})]
)
def test_each_task_has_a_row_that_outlives_its_job(space, hpc, backend, packing):
    written = {"text": AWKWARD[:8]}
    template = {"env": {"AWKWARD": json.dumps(written, indent=1, ensure_ascii=False)}}
    template |= {"backend": hpc.name, "workingDir": hpc.folder} if backend == "slurm" else {}
    tasks = {"command": ["sh", "-c", EVERY_KIND], "matrix": {"LR": [1, 2, 3, 4, 5]}}
    batch = Batch(space, template, sweep=tasks, shuffle=False, tolerate=1, **packing)

    status, found = batch.reaches("Succeeded"), rows(batch)

    assert [row["params"] for row in found] == [{"LR": value} for value in "12345"]
    assert [row["state"] for row in found] == ["succeeded", "succeeded", "failed", "succeeded", "succeeded"]
    assert [row["result"] for row in found[:2] + found[3:]] == [written, None, None, None]
    assert list(found[2]["result"]) == ["loss"]
    assert found[1]["seconds"] >= 1
    assert [row["reason"] for row in found[:2]] == [None, None]
    assert found[2]["reason"] == "gpu-out-of-memory: RuntimeError: CUDA out of memory."
    assert "is not JSON" in found[3]["reason"]
    assert "larger than the limit of 2 KiB, at 3,893 bytes" in found[4]["reason"]
    assert "has no result" in status["resultWarning"]

    space.kube.kubectl("delete", "dj", "-n", space.name, "-l", f"{BATCH_LABEL}={batch.name}")
    assert [row | {"reason": None} for row in rows(batch)] == [row | {"reason": None} for row in found]
    batch.delete()
    owned = {"labelSelector": f"dispatch-operator.dev/results-of={batch.uid}"}
    until(lambda: not space.kube.items(f"{space.core}/configmaps", **owned), "the results to go with their batch")


def test_a_row_has_nothing_of_a_run_that_was_killed(space):
    first = """printf '{"torn' >"$DISPATCH_RESULT"; dd if=/dev/zero of=/dev/null bs=200M count=1; exit 137"""
    template = {"rules": [resubmit("out-of-memory")], "resources": {"memory": "32Mi"}}
    batch = Batch(space, template, sweep=sweep(1, f"[ $DISPATCH_EPOCH != 1000000 ] || {{ {first}; }}"))

    status, (row,) = batch.reaches("Succeeded"), rows(batch)

    assert batch.runs() == {0: 2}
    assert (row["result"], row["reason"], status.get("resultWarning")) == (None, None, None)
    assert row["seconds"] is not None


def evictable(space, count, pad, first="true"):
    """One job, whose last task waits in the first execution."""
    waits = (
        f'[ $DISPATCH_TASK_INDEX.$DISPATCH_EPOCH != {count - 1}.1000000 ] || {{ : >"/mnt/shared/$BATCH"; sleep 999; }}'
    )
    template = {
        "rules": [resubmit("preempted")],
        "env": {"PAD": str(pad)},
        "pod_spec": {"terminationGracePeriodSeconds": 20},
    }
    batch = Batch(space, template, sweep=sweep(count, f"{first}\n{waits}\n{PADDED}"), groupSize=0, shuffle=False)
    until((space.shared / batch.name).exists, "the last task")
    batch.job(0).reaches("Running")
    return batch


def test_results_that_an_evicted_pod_had_only_in_its_log_are_kept(space):
    # The first results are further from the end of the log than is read of it.
    batch = evictable(space, 60, 1500, first="[ $DISPATCH_TASK_INDEX != 30 ] || yes $(seq 200) | head -n 4000")

    batch.job(0).evict()

    status = batch.reaches("Succeeded")
    assert [row["result"] and row["result"]["task"] for row in rows(batch)] == list(range(60)), status
    assert batch.runs() == dict.fromkeys(range(59), 1) | {59: 2}


def test_results_that_went_with_a_pod_while_no_operator_ran_are_said_to_be_lost(own_space, operator):
    operator.start()
    batch = evictable(own_space, 5, 1500)
    operator.kill()
    job = batch.job(0)
    job.evict()
    until(lambda: job.pods()[0]["status"]["phase"] == "Failed" and "--- result" not in job.log(), "the log to go")

    operator.start()

    assert "Task 2 has no result" in batch.reaches("Succeeded")["resultWarning"]
    found = rows(batch)
    assert [row["result"] and row["result"]["task"] for row in found] == [0, 1, None, None, 4]
    assert "was lost with the log" in found[2]["reason"]


def test_a_quota_that_refuses_the_results_is_reported_and_the_batch_goes_on(own_space, operator):
    quota = {"metadata": {"name": "quota"}, "spec": {"hard": {"count/configmaps": "0"}}}
    own_space.kube.call("POST", f"{own_space.core}/resourcequotas", quota)
    operator.start()

    batch = Batch(own_space, sweep=sweep(2, f"{BY_RANK}; exit $DISPATCH_TASK_INDEX"), groupSize=2, tolerate=1)

    assert "quota" in batch.reaches("Succeeded")["resultWarning"]
    assert all("no result is kept" in row["reason"] for row in rows(batch))


@pytest.mark.timeout(900)
def test_the_largest_job_keeps_200_bytes_for_each_task(space):
    batch = Batch(
        space, {"env": {"PAD": "177"}}, sweep={"command": ["sh", "-c", PADDED], "count": 4000}, groupSize=4000
    )

    batch.ends("none", timeout=800)

    found = rows(batch)
    assert [row["result"]["task"] for row in found] == list(range(4000))
    assert len(json.dumps(found[-1]["result"])) >= 200
