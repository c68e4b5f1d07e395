"""What hangTimeout adds to a rank: a progress bar is a sign of life, and a stopped Python shows its stack."""

# ruff: noqa: F811

import pytest

from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

BAR = 'for i in $(seq 28); do printf "\\r%s%%" $i >&2; sleep 0.5; done; touch "$DISPATCH_JOB.done"; exec sleep 1000'
STUCK = "import ctypes\ndef load_batch(): ctypes.PyDLL(None).sleep(1000)\nprint('ready', flush=True)\nload_batch()"


def test_m9_a_progress_bar_keeps_a_job_alive_until_it_stops(space, hpc):
    jobs = [space.run(["sh", "-c", BAR], workingDir="/mnt/shared", hangTimeout="8s"), hpc.run(BAR, hangTimeout="8s")]

    for job in jobs:
        job.ends("hung")

        assert (job.space.shared / f"{job.name}.done").exists()


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; echo done', "sh"]], ids=["process 1", "under a shell"])
def test_a_stopped_python_prints_its_stack_once_with_no_folder_to_write_to(space, wrapper):
    pod = {"terminationGracePeriodSeconds": 60, "securityContext": {"runAsUser": 1234}}
    manifest = space.manifest([*wrapper, "python", "-c", STUCK], image="python:sandbox", hangTimeout="1h", pod_spec=pod)
    manifest["spec"]["pod"]["spec"]["containers"][0]["securityContext"] = {"readOnlyRootFilesystem": True}
    job = space.create(manifest)
    job.reaches("Running")
    until(lambda: "ready" in job.log(), "its first line")

    job.patch(cancel=True)

    until(lambda: "line 2 in load_batch" in job.log(), "its stack", show=job.log)
    assert job.log().count("in load_batch") == 1


def test_python_on_slurm_prints_its_stack(hpc):
    job = hpc.run("", command=["/usr/bin/python3", "-c", STUCK], hangTimeout="6s")

    job.ends("hung")

    logs = hpc.space.kube.kubectl("dispatch", "logs", "-n", hpc.space.name, job.name).stdout
    assert "line 2 in load_batch" in logs
