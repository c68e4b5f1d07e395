"""Batch and training jobs on Kubernetes and Slurm. `Client` submits and follows them.

Every module of the package imports this one, so the names below are imported only when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dispatch_operator.api.batch import BatchSpec, Sweep, Task
    from dispatch_operator.api.job import Checkpoint, Fallback, Gang, JobSpec, JobTemplate, Output, Resources, Submit
    from dispatch_operator.api.plan import Plan
    from dispatch_operator.api.policy import Growth, MemoryGrowth, Policy, Rule, Signature, TimeGrowth
    from dispatch_operator.api.slurm import Slurm
    from dispatch_operator.client.entry import Client
    from dispatch_operator.client.errors import (
        AmbiguousError,
        ClientError,
        ClusterError,
        HeldError,
        InvalidArgumentError,
        JobCancelledError,
        JobFailedError,
        NameTakenError,
        NoOutputYetError,
        NotApplicableError,
        NotFoundError,
        NotRecordedError,
        OutputGoneError,
        RefusedError,
        ResultError,
        UnreadableRecordError,
        WaitTimeoutError,
    )
    from dispatch_operator.client.handles import Batch, Job
    from dispatch_operator.client.results import Row
    from dispatch_operator.client.statuses import BatchStatus, JobStatus

__all__ = [
    "AmbiguousError",
    "Batch",
    "BatchSpec",
    "BatchStatus",
    "Checkpoint",
    "Client",
    "ClientError",
    "ClusterError",
    "Fallback",
    "Gang",
    "Growth",
    "HeldError",
    "InvalidArgumentError",
    "Job",
    "JobCancelledError",
    "JobFailedError",
    "JobSpec",
    "JobStatus",
    "JobTemplate",
    "MemoryGrowth",
    "NameTakenError",
    "NoOutputYetError",
    "NotApplicableError",
    "NotFoundError",
    "NotRecordedError",
    "Output",
    "OutputGoneError",
    "Plan",
    "Policy",
    "RefusedError",
    "Resources",
    "ResultError",
    "Row",
    "Rule",
    "Signature",
    "Slurm",
    "Submit",
    "Sweep",
    "Task",
    "TimeGrowth",
    "UnreadableRecordError",
    "WaitTimeoutError",
]

_MODULES = (
    "client.errors",
    "api.job",
    "api.policy",
    "api.slurm",
    "api.batch",
    "api.plan",
    "client.handles",
    "client.entry",
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
