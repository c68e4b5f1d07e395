"""`status.usage` of jobs that are lost once, on real pods and real Slurm."""

# ruff: noqa: F811

from datetime import datetime

import pytest

from harness.jobs import resubmit, sh
from harness.upstream import on
from slurm.fixtures import hpc, site  # noqa: F401

pytest_plugins = ["harness.upstream"]

LOST_ONCE = """
cd "$DISPATCH_CHECKPOINT_DIR"
[ -z "$("$DISPATCH_HELPERS/dispatch-checkpoint" resume)" ] || exit 0
note() { date +%s >>"${TIMES:-/mnt/shared}/$DISPATCH_JOB.times"; }
sleep 5; touch 1; note; "$DISPATCH_HELPERS/dispatch-checkpoint" publish 1 1; note
sleep 5; note; exit 3
"""
RULES = [resubmit("non-zero-exit", backoff="3s")]


def test_what_ran_after_the_last_checkpoint_is_lost_and_the_seconds_add_up(served, hpc):
    volume = {"checkpoint": {"volume": "shared"}, "rules": RULES}
    jobs = [served.run(sh(LOST_ONCE), **volume), served.run(sh(LOST_ONCE), **volume, **on("TrainJob"))]
    jobs.append(hpc.run(LOST_ONCE, checkpoint={"path": hpc.folder}, env={"TIMES": hpc.folder}, rules=RULES))

    for job in jobs:
        status = job.reaches("Succeeded")
        usage, (lost, _) = status["usage"], status["executions"]
        created = job.kube.get(job.path)["metadata"]["creationTimestamp"]
        before, after, exited = map(int, (job.space.shared / f"{job.name}.times").read_text().split())
        life = datetime.fromisoformat(usage["until"]) - datetime.fromisoformat(created)

        assert sum(value for key, value in usage.items() if key.endswith("Seconds")) == life.total_seconds()
        assert usage["goodput"] == pytest.approx(usage["keptSeconds"] / life.total_seconds(), abs=1e-4)
        ended = datetime.fromisoformat(lost["stoppedAt"]).timestamp()
        assert exited - after - 1 <= usage["lostSeconds"] <= ended - before + 1
        assert usage["keptSeconds"] >= 4
        assert usage["recoveringSeconds"] >= 2
