"""What only a batch's decision asks for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dispatch_operator.core.batch.children import ChildJob, NewJob


@dataclass(frozen=True)
class CreateJob:
    job: NewJob


@dataclass(frozen=True)
class EditJob:
    """Opens, cancels or answers a job."""

    child: ChildJob
    spec: Mapping[str, Any]


@dataclass(frozen=True)
class ReleaseJob:
    """Takes the batch's finalizer off a job."""

    child: ChildJob


@dataclass(frozen=True)
class DeleteJob:
    child: ChildJob


BatchEffect = CreateJob | EditJob | ReleaseJob | DeleteJob
