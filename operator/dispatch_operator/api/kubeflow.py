"""`DispatchJob.spec.kubeflow`: which of Kubeflow's kinds runs the job."""

from typing import Literal

from dispatch_operator.api.model import Input
from dispatch_operator.api.text import ObjectName


class Kubeflow(Input):
    kind: Literal["TrainJob", "PyTorchJob"] = "TrainJob"
    """TrainJob needs Kubeflow Trainer 2.2 or later, and PyTorchJob the Training Operator 1.9."""
    runtime: ObjectName | None = None
    """For a TrainJob: a TrainingRuntime in the job's namespace, or else a ClusterTrainingRuntime.
    Default: dispatch-torch."""
