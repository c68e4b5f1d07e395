"""Kubeflow's two kinds: where they live, what is cached of them, and how their pods tell their rank."""

from dataclasses import dataclass

from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES
from dispatch_adapters.kubernetes.metadata import job_key
from dispatch_operator.api.names import GROUP, JOB_LABEL
from dispatch_operator.core.identity import job_stem
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.cache import Watch, presence_of
from dispatch_operator.kube.resources import Document, Resource, only

OPENED_AT = f"{GROUP}/opened-at"
RANKS = f"{GROUP}/ranks"
SAME_NODES = f"{GROUP}/same-nodes"
BACKSTOP = f"{GROUP}/deadline-seconds"
"""The last two hold what a template cannot: they are put on each pod as it is opened."""

_TRAINER = "trainer.kubeflow.org", "v1alpha1"
# JobSet wants <name>-node-0-<rank>-<five letters> to fit in a host name.
_ROOM_FOR_THE_JOBS_NAME = 20


@dataclass(frozen=True)
class Kind:
    name: str
    product: str
    watch: Watch
    presence: Watch
    main: str
    """The name that the rank's own container must have."""
    rank_label: str
    pod_maker: str
    """Added to the parent's name, this gives the name of its pods' controller."""
    suspend: str
    success: str
    """The condition that it gets when it succeeds."""

    @property
    def api_version(self) -> str:
        return f"{self.watch.resource.group}/{self.watch.resource.version}"


def parent_name(job: JobRef, submission: int, attempt: int) -> str:
    """That of the TrainJob or PyTorchJob, which is the parent of the ranks' pods."""
    return f"{job_stem(job, _ROOM_FOR_THE_JOBS_NAME)}-{submission}-{attempt}"


def _trim_parent(parent: Document) -> Document:
    kept = only(parent["metadata"].get("annotations", {}), ADMISSION_GATES, OPENED_AT, RANKS, SAME_NODES, BACKSTOP)
    return {"metadata": parent["metadata"] | {"annotations": kept}, "status": parent.get("status", {})}


def _watches(resource: Resource) -> tuple[Watch, Watch]:
    indexes = {"job": lambda parent: [job_key(parent)]}
    return Watch(resource, JOB_LABEL, _trim_parent, indexes, optional=True), presence_of(resource)


TRAIN_JOB = Kind(
    "TrainJob",
    "Kubeflow Trainer 2.2 or later",
    *_watches(Resource(*_TRAINER, "trainjobs")),
    main="node",
    rank_label="batch.kubernetes.io/job-completion-index",
    pod_maker="-node-0",
    suspend="/spec/suspend",
    success="Complete",
)
PYTORCH_JOB = Kind(
    "PyTorchJob",
    "the Kubeflow Training Operator 1.9",
    *_watches(Resource("kubeflow.org", "v1", "pytorchjobs")),
    main="pytorch",
    rank_label="training.kubeflow.org/replica-index",
    pod_maker="",
    suspend="/spec/runPolicy/suspend",
    success="Succeeded",
)
KINDS = {kind.name: kind for kind in (TRAIN_JOB, PYTORCH_JOB)}

RUNTIME_WATCHES = {
    "TrainingRuntime": Watch(Resource(*_TRAINER, "trainingruntimes"), optional=True),
    "ClusterTrainingRuntime": Watch(Resource(*_TRAINER, "clustertrainingruntimes", namespaced=False), optional=True),
}
"""In the order in which a name is looked up."""
