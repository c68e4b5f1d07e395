"""The part of a job's status that says how far it is, and where its time went."""

from pydantic import AwareDatetime

from dispatch_operator.api.model import Model


class Progress(Model):
    step: int | None = None
    """The latest step that the job reported. It goes back when a rerun resumes."""
    total: int | None = None
    """How many steps there are, if the job said so."""
    checkpoint: int | None = None
    """The last step that it published."""
    highest_checkpoint: int | None = None
    """The highest step that it has ever published."""
    seconds_per_step: float | None = None
    """Its pace, once an execution has reported two steps."""
    step_at: AwareDatetime | None = None
    """When the job reached that step. Absent if it only resumed there."""
    summary: str | None = None
    """The step and the total, for the column of `kubectl get`."""
    at: AwareDatetime | None = None
    """When this was recorded."""


class Usage(Model):
    queued_seconds: int
    """Waiting for its first nodes, and for the jobs in after. Also time that the scheduler suspended it for."""
    starting_seconds: int
    """From having its first nodes until all ranks ran."""
    kept_seconds: int
    """Running, with the work kept. A live execution counts here until it is lost."""
    lost_seconds: int
    """Running, with the work then thrown away."""
    recovering_seconds: int
    """From a loss until all ranks ran again, apart from holds."""
    held_seconds: int
    """Waiting for a person."""
    gpu_hours: float
    """The time that it ran, times its GPUs."""
    lost_gpu_hours: float
    """The part of that which was thrown away."""
    goodput: float
    """keptSeconds as a share of all the seconds, from 0 to 1."""
    until: AwareDatetime | None = None
    """The seconds add up to the time from its creation to this. They are updated only when status changes anyway."""


class LossCost(Model):
    cause: str
    """The cause of these losses."""
    reason: str | None = None
    """Their reason."""
    node: str | None = None
    """The node on which they began."""
    count: int
    """How many there were."""
    lost_seconds: int = 0
    """The running time that they threw away."""
    recovering_seconds: int = 0
    """The time that it took to run again."""
    held_seconds: int = 0
    """The time that they were held for."""
    lost_gpu_hours: float = 0
    """The GPU time that they threw away."""
