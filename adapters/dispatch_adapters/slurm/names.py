"""How a Slurm job is tied to its DispatchJob: by its name, its comment and its folder."""

import re
from dataclasses import dataclass

from dispatch_operator.core.port import JobKey, JobRef


@dataclass(frozen=True)
class AttemptTag:
    """Says which attempt of which job a Slurm job is. It is stored as that Slurm job's comment."""

    uid: str
    submission: int
    attempt: int

    def __str__(self) -> str:
        return f"dispatch:{self.uid}:{self.submission}:{self.attempt}"


def read_tag(comment: str) -> AttemptTag | None:
    match = re.fullmatch(r"dispatch:([-\w]+):([0-9]{1,9}):([0-9]{1,9})", comment)
    return AttemptTag(match[1], int(match[2]), int(match[3])) if match else None


def job_name(job: JobRef) -> str:
    return ".".join(job.key)


def key_of(name: str) -> JobKey:
    namespace, _, label = name.partition(".")
    return namespace, label


def rank_of(slurm_id: str) -> int | None:
    """The rank of an array element. Any other Slurm job runs all ranks, and gives None."""
    element = slurm_id.partition("_")[2]
    return int(element) if element.isdigit() else None


def job_folder(directory: str, job: JobRef) -> str:
    return f"{directory.rstrip('/')}/{job.namespace}/{job.uid}"


def attempt_folder(directory: str, job: JobRef, submission: int, attempt: int) -> str:
    return f"{job_folder(directory, job)}/{submission}-{attempt}"
