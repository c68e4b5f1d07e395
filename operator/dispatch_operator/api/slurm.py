"""`DispatchJob.spec.slurm`: what a job can ask of Slurm beyond the fields that every backend has."""

from typing import Annotated, Literal

from pydantic import Field

from dispatch_operator.api.model import Input
from dispatch_operator.api.text import Word


class Slurm(Input):
    account: Word | None = None
    """The account that the job is charged to."""
    qos: Word | None = None
    """Its quality of service."""
    options: list[Annotated[str, Field(max_length=1024)]] = Field(default_factory=list, max_length=64)
    """More options for sbatch, each one --name or --name=value. Those that the operator sets are refused."""
    launcher: Literal["srun", "none"] = "srun"
    """srun starts the command once on each node. none starts it once in all, for a command such as mpirun
    that starts its own ranks."""
