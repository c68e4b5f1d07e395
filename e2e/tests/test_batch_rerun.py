"""`kubectl dispatch rerun --failed`: tasks that ran out of memory get more, and go on from their checkpoints."""

import json

import pytest
import yaml

from dispatch_operator.api.names import API_VERSION
from harness.batches import Batch
from harness.jobs import Job
from harness.training import s3, torch_image  # noqa: F401
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

# A large task needs 200 MiB after its checkpoint, and task 3 needs them before it has one.
TASK = """
helper=$DISPATCH_HELPERS/dispatch-checkpoint; from=$("$helper" resume) || exit 9
echo "$DISPATCH_TASK_INDEX $SIZE $(cat "${from:-/dev/null}")" >> "$NOTES"
if [ $DISPATCH_TASK_INDEX != 3 ]; then
  echo "step-1$DISPATCH_TASK_INDEX" > "$DISPATCH_CHECKPOINT_DIR/state"
  "$helper" publish 1$DISPATCH_TASK_INDEX "$DISPATCH_CHECKPOINT_DIR/state" || exit 9
fi
[ $SIZE != small ] || exit 0
# The sandbox's Slurm does not enforce memory.
[ "${SLURM_MEM_PER_NODE:-200}" -ge 200 ] || kill -9 $$
exec dd if=/dev/zero of=/dev/null bs=200M count=1
"""
SWEEP = {"command": ["sh", "-c", TASK], "matrix": {"SIZE": ["large-a", "small", "large-b", "large-c"]}}


class Applied(Batch):
    def __init__(self, space, manifest):
        text = json.dumps({"apiVersion": API_VERSION, "kind": "DispatchBatch"} | manifest)
        made = space.kube.kubectl("apply", "-n", space.name, "-f", "-", "-o", "json", stdin=text)
        Job.__init__(self, space, json.loads(made.stdout))
        self.path = self.path.replace("dispatchjobs", "dispatchbatches")


def template_for(place, space, request):
    """With the shared folder as its tasks see it. In a bucket the shell helper hands over to the Python one."""
    if place == "slurm":
        target = request.getfixturevalue("hpc")
        return {"backend": target.name, "checkpoint": {"path": target.folder}}, target.folder
    template = space.manifest([], node="node-1", checkpoint={"volume": "shared"})["spec"]
    del template["command"]
    if place == "bucket":
        template |= {"image": request.getfixturevalue("torch_image"), "env": request.getfixturevalue("s3")}
        template["checkpoint"] = {"url": f"s3://checkpoints/{space.name}"}
    return template, "/mnt/shared"


@pytest.mark.parametrize("place", ["volume", "bucket", "slurm"])
def test_failed_tasks_get_more_memory_and_resume_after_the_old_batch_is_deleted(space, request, place):
    notes, (template, folder) = space.shared / f"{place}.notes", template_for(place, space, request)
    template |= {"resources": {"memory": "96Mi"}, "env": template.get("env", {}) | {"NOTES": f"{folder}/{notes.name}"}}
    old = Applied(space, {"metadata": {"name": f"sweep-{place}"}, "spec": {"template": template, "sweep": SWEEP}})
    status = old.settles()
    assert (status["failedIndexes"], status["phase"]) == ("0,2-3", "Failed")
    causes = [job.status["outcome"]["cause"] for job in old.jobs().values()]
    assert place == "slurm" or causes.count("out-of-memory") == 3

    manifest = yaml.safe_load(space.kube.kubectl("dispatch", "rerun", old.name, "--failed", "-n", space.name).stdout)
    old.delete()
    until(lambda: not old.jobs(), "the old jobs to go")
    notes.unlink()
    manifest["spec"]["template"]["resources"]["memory"] = "400Mi"
    manifest["spec"]["groupSize"] = 0
    status = Applied(space, manifest).ends("none")

    assert sorted(notes.read_text().splitlines()) == ["0 large-a step-10", "2 large-b step-12", "3 large-c "]
    assert (status["tasks"]["total"], status["message"]) == (3, "3 of 3 tasks succeeded.")
