"""TrainJob and PyTorchJob: how they differ, the annotations that we put on them, and the watches on them."""

from dataclasses import dataclass

from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES
from dispatch_adapters.kubernetes.metadata import DEADLINE_SECONDS, JOB_NAME, job_key
from dispatch_operator.api.names import GROUP, JOB_LABEL
from dispatch_operator.core.identity import job_stem
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.cache import Watch, presence_of
from dispatch_operator.kube.resources import Document, Resource, only

OPENED_AT = f"{GROUP}/opened-at"
RANKS = f"{GROUP}/ranks"
# A pod template cannot hold this or DEADLINE_SECONDS. Both are kept on the parent, and applied as a pod is opened.
SAME_NODES = f"{GROUP}/same-nodes"

_TRAINER = "trainer.kubeflow.org", "v1alpha1"
# JobSet needs <name>-node-0-<rank>-<five letters> to fit in a host name.
_MAX_JOB_NAME_LENGTH = 20


@dataclass(frozen=True)
class Kind:
    name: str
    product: str
    watch: Watch
    presence: Watch
    main: str
    """The name that this kind requires for the main container."""
    rank_label: str
    controller_suffix: str
    """Added to the parent's name, this gives the name of its pods' controller."""
    suspend: str
    """The JSON pointer to its suspend field."""
    success: str
    """The condition that it gets when it succeeds."""

    @property
    def api_version(self) -> str:
        return f"{self.watch.resource.group}/{self.watch.resource.version}"


def parent_name(job: JobRef, submission: int, attempt: int) -> str:
    """The name of the attempt's TrainJob or PyTorchJob."""
    return f"{job_stem(job, _MAX_JOB_NAME_LENGTH)}-{submission}-{attempt}"


def _trim_parent(parent: Document) -> Document:
    kept = only(
        parent["metadata"].get("annotations", {}),
        ADMISSION_GATES,
        OPENED_AT,
        RANKS,
        SAME_NODES,
        DEADLINE_SECONDS,
        JOB_NAME,
    )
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
    controller_suffix="-node-0",
    suspend="/spec/suspend",
    success="Complete",
)
PYTORCH_JOB = Kind(
    "PyTorchJob",
    "the Kubeflow Training Operator 1.9",
    *_watches(Resource("kubeflow.org", "v1", "pytorchjobs")),
    main="pytorch",
    rank_label="training.kubeflow.org/replica-index",
    controller_suffix="",
    suspend="/spec/runPolicy/suspend",
    success="Succeeded",
)
KINDS = {kind.name: kind for kind in (TRAIN_JOB, PYTORCH_JOB)}

RUNTIME_WATCHES = {
    "TrainingRuntime": Watch(Resource(*_TRAINER, "trainingruntimes"), optional=True),
    "ClusterTrainingRuntime": Watch(Resource(*_TRAINER, "clustertrainingruntimes", namespaced=False), optional=True),
}
"""A runtime's name is looked up in this order."""
