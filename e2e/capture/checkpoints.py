"""Has a release's two checkpoint helpers write some jobs' folders. A tar file keeps empty folders and hard links.

Every checkpoint file holds `<epoch>-<step>`.
"""

import os
import subprocess
import sys
import tarfile

_PYTHON = "import sys, dispatch_checkpoint as helper; getattr(helper, sys.argv[1])(*sys.argv[2:])"


def capture(helpers, volume, output):
    shell, python = ["sh", helpers / "dispatch-checkpoint"], [sys.executable, "-Sc", _PYTHON]

    def execute(helper, job, epoch, *steps, shards=(), **more):
        own = volume / job / "exec" / f"a{epoch}"
        identity = {"DISPATCH_ATTEMPT": own.name, "DISPATCH_EPOCH": str(epoch), "DISPATCH_CHECKPOINT_DIR": str(own)}
        env = identity | more | {"PATH": os.environ["PATH"], "PYTHONPATH": helpers, "DISPATCH_CHECKPOINT_KEEP": "2"}
        subprocess.run([*helper, "resume"], env=env, check=True, capture_output=True)
        for step in steps:
            path = own / f"step-{step}"
            for file in [path / shard for shard in shards] or [path]:
                file.parent.mkdir(exist_ok=True)
                file.write_text(f"{epoch}-{step}")
            subprocess.run([*helper, "publish", str(step), path], env=env, check=True, capture_output=True)

    for name, helper, other in (("shell", shell, python), ("python", python, shell)):
        published, superseded = f"{name}-published", f"{name}-superseded"
        for job in published, superseded:
            execute(other, job, 1_000_000, 1, 2, 3)
            execute(helper, job, 2_000_000, 4, 5, 6, shards=["rank-0", "rank-1"])
        execute(helper, superseded, 2_000_001)
        # A lost execution that still runs. What it publishes now is void.
        execute(helper, superseded, 2_000_000, 99)
        execute(helper, f"{name}-resumed", 1_000_000, DISPATCH_CHECKPOINT_FROM=str(volume / published))

    with tarfile.open(output, "w", format=tarfile.USTAR_FORMAT) as tar:
        tar.add(volume, ".", filter=_without_owner)


def _without_owner(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
