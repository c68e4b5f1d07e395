"""The things that Kueue admits, as the stand-in starts and stops them: Kubeflow's jobs, pods and pod groups."""

from collections import defaultdict

from dispatch_operator.kube.cache import name_of
from standin.world import (
    BATCH_JOBS,
    KUEUE,
    PYTORCH_JOBS,
    PYTORCH_PODS,
    QUEUED_PODS,
    TRAIN_JOBS,
    TRAINER,
    deleting,
    finished,
    phase,
    reference,
)

GATE, FINALIZER, GROUP = f"{KUEUE}/admission", f"{KUEUE}/managed", f"{KUEUE}/pod-group-name"


def everything_queued(world):
    for kind, watch in ((QueuedTrainJob, TRAIN_JOBS), (QueuedPyTorchJob, PYTORCH_JOBS)):
        jobs = (job for job in world.all(watch) if f"{KUEUE}/queue-name" in job["metadata"].get("labels", {}))
        yield from (kind(world, [job]) for job in jobs)
    groups = defaultdict(list)
    for pod in world.all(QUEUED_PODS):
        groups[name_of(pod)[0], pod["metadata"]["labels"].get(GROUP, pod["metadata"]["uid"])].append(pod)
    yield from (QueuedPods(world, pods) for pods in groups.values())


class Queued:
    def __init__(self, world, members):
        self.world, self.members = world, members
        self.metadata, self.spec = members[0]["metadata"], members[0]["spec"]
        self.group = self.metadata["labels"].get(GROUP)
        self.gates = self.metadata.get("annotations", {}).get(f"{KUEUE}/admission-gated-by")

    def references(self):
        return [reference(member, *self.kind, controller=not self.group) for member in self.members]

    def has_all_members(self):
        return True

    def finished(self):
        return finished(self.members[0])

    async def remove_finalizers(self):
        """Only pods have Kueue's finalizers."""


class QueuedTrainJob(Queued):
    kind = f"{TRAINER}/v1alpha1", "TrainJob"

    def size(self):
        return self.spec["trainer"]["numNodes"]

    def active(self):
        return any(job["status"].get("active") for job in self.world.owned_by(BATCH_JOBS, *self.members))

    async def set_running(self, wanted, _why=None):
        # The real Kueue drops terminationGracePeriodSeconds on admission, and JobSet then refuses to resume the job.
        if self.spec["suspend"] == wanted and "terminationGracePeriodSeconds" not in str(self.spec["runtimePatches"]):
            await self.world.patch(TRAIN_JOBS, self.members[0], {"spec": {"suspend": not wanted}})


class QueuedPyTorchJob(Queued):
    kind = "kubeflow.org/v1", "PyTorchJob"

    def size(self):
        return self.spec["pytorchReplicaSpecs"]["Worker"]["replicas"]

    def active(self):
        return not all(map(deleting, self.world.owned_by(PYTORCH_PODS, *self.members)))

    async def set_running(self, wanted, _why=None):
        if self.spec["runPolicy"]["suspend"] == wanted:
            await self.world.patch(PYTORCH_JOBS, self.members[0], {"spec": {"runPolicy": {"suspend": not wanted}}})


class QueuedPods(Queued):
    kind = "v1", "Pod"

    def size(self):
        return int(self.metadata.get("annotations", {}).get(f"{KUEUE}/pod-group-total-count", 1))

    def has_all_members(self):
        return sum(not deleting(pod) for pod in self.members) == self.size()

    def active(self):
        return any(phase(pod) == "Running" for pod in self.members)

    def finished(self):
        # A group waits even for a pod on a dead node.
        return all(_ended(pod) or (deleting(pod) and not self.group) for pod in self.members)

    async def set_running(self, wanted, why=None):
        for pod in (pod for pod in self.members if not deleting(pod)):
            gates = pod["spec"].get("schedulingGates", [])
            others = [gate for gate in gates if gate["name"] != GATE]
            if wanted and others != gates:
                await self.world.patch(QUEUED_PODS, pod, {"spec": {"schedulingGates": others}})
            elif why and (why[0] == "WorkloadDeleted" or (others == gates and not _ended(pod))):
                pod = await self.world.set_conditions(QUEUED_PODS, pod, ("TerminationTarget", True, *why))
                await self.world.delete(QUEUED_PODS, pod)

    async def remove_finalizers(self):
        for pod in self.members:
            if FINALIZER in (finalizers := pod["metadata"].get("finalizers", ())):
                others = [name for name in finalizers if name != FINALIZER]
                await self.world.patch(QUEUED_PODS, pod, {"metadata": {"finalizers": others}})


def _ended(pod):
    return phase(pod) in ("Succeeded", "Failed")
