"""A batch to watch, built on the same namespace and shared folder as a job."""

from collections import Counter

from dispatch_operator.api.names import BATCH_LABEL
from harness.jobs import Job

NOTE_TASK = 'echo "$DISPATCH_TASK_INDEX" >> /mnt/shared/"$BATCH".runs'


def sweep(count, script="true"):
    """Tasks that note each of their runs where the test can count them."""
    return {"command": ["sh", "-c", f"{NOTE_TASK}\n{script}"], "count": count}


class Batch(Job):
    def __init__(self, space, template=None, name=None, **spec):
        job = space.manifest([], name, **(template or {}))
        del job["spec"]["command"]
        if job["spec"].get("backend", "").startswith("slurm"):
            del job["spec"]["pod"]
        job["spec"]["env"] = job["spec"].get("env", {}) | {"BATCH": job["metadata"]["name"]}
        manifest = job | {"kind": "DispatchBatch", "spec": {"template": job["spec"]} | spec}
        super().__init__(space, space.kube.call("POST", space.batches, manifest))
        self.path = f"{space.batches}/{self.name}"

    def jobs(self):
        documents = self.kube.items(self.space.jobs, labelSelector=f"{BATCH_LABEL}={self.name}")
        return {document["metadata"]["name"]: Job(self.space, document) for document in documents}

    def job(self, group):
        return self.jobs()[f"{self.name}-{group}"]

    def runs(self):
        """How often each task ran, as the tasks themselves wrote it."""
        file = self.space.shared / f"{self.name}.runs"
        return Counter(map(int, file.read_text().split() if file.exists() else ()))
