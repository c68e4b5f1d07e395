"""A job's steps, publishes and resumes reach its status, on every backend."""

# ruff: noqa: F811

from datetime import datetime

import pytest

from harness.jobs import resubmit, sh
from harness.training import torch_image  # noqa: F401
from harness.upstream import on
from slurm.fixtures import hpc, site  # noqa: F401

pytest_plugins = ["harness.upstream"]

ON_A_VOLUME = {"checkpoint": {"volume": "shared"}, "workingDir": "/mnt/shared"}
HELPERS = """
exec >"$DISPATCH_JOB.$DISPATCH_RANK.log" 2>&1
step() { "$DISPATCH_HELPERS/dispatch-progress" "$@"; }
save() {
  touch "$DISPATCH_CHECKPOINT_DIR/$1"
  "$DISPATCH_HELPERS/dispatch-checkpoint" publish "$1" "$DISPATCH_CHECKPOINT_DIR/$1"
}
from=$("$DISPATCH_HELPERS/dispatch-checkpoint" resume)
"""
FAILS_ONCE = f"""{HELPERS}
[ "$DISPATCH_RANK" = $((DISPATCH_NODES - 1)) ] || exit 0
[ "$from" ] || {{ save 10; step 15 30; exit 1; }}
save 20; step 30 30
"""


def steps(status):
    return [(one.get("resumedFrom"), one.get("checkpoint")) for one in status["executions"]]


def test_any_rank_may_report_with_its_output_redirected_on_any_backend(served, hpc):
    again, requeue = [resubmit("non-zero-exit")], [resubmit("non-zero-exit") | {"action": "requeue"}]
    jobs = [
        served.run(sh(FAILS_ONCE), rules=again, nodes=2, **ON_A_VOLUME),
        served.run(sh(FAILS_ONCE), rules=again, **ON_A_VOLUME | on("TrainJob")),
        hpc.run(FAILS_ONCE, rules=requeue, nodes=2, checkpoint={"path": hpc.folder}),
    ]
    for job in jobs:
        status = job.ends("none")
        assert steps(status) == [(None, 10), (10, 20)]
        assert (status["progress"]["summary"], status["progress"]["checkpoint"]) == ("30/30", 20)
        assert "dispatch-progress" not in str(status["executions"])
    assert "30/30" in served.kube.kubectl("get", "dj", jobs[0].name, "-n", served.name).stdout


def test_a_publish_on_term_is_read_from_the_evicted_pod_although_no_successor_follows(space):
    script = f"{HELPERS} trap 'sleep 1; save 7; exit 143' TERM; step 7; sleep 600 & wait"
    job = space.run(sh(script), pod_spec={"terminationGracePeriodSeconds": 30}, **ON_A_VOLUME)
    job.until(lambda status: "progress" in status, "the first step")

    job.evict()

    status = job.ends("preempted")
    (marker,) = (space.shared / job.uid / "pub").iterdir()
    assert steps(status) == [(None, 7)]
    assert datetime.fromisoformat(status["executions"][0]["keptUntil"]).timestamp() == pytest.approx(
        marker.stat().st_mtime, abs=5
    )


def test_python_needs_no_shell_and_its_step_is_found_behind_megabytes_of_output(space, torch_image):
    script = """
import os, sys
sys.path.insert(0, os.environ["DISPATCH_HELPERS"])
from dispatch_progress import progress
for step in range(1, 50_001):
    progress(step, 50_000)
print(("x" * 99 + "\\n") * 40_000, end="", flush=True)
"""
    job = space.run(["python", "-c", script], image=torch_image, progress=True)

    assert job.ends("none")["progress"]["summary"] == "50000/50000"
    assert job.pods()[0]["spec"]["containers"][0]["command"][0] == "python"
    assert 0 < job.raw_log().count("dispatch-progress") < 5
