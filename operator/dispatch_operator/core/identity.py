"""Names, epochs and the environment: how an execution is told from every other, on any backend."""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import short_hash
from dispatch_operator.core import checkpoints as checkpoint_settings
from dispatch_operator.core import hangs, uploads
from dispatch_operator.core.port import JobRef, Request

EPOCHS_PER_SUBMISSION = 1_000_000
FINGERPRINT_LENGTH = 6
NO_REPORT = "-"
TORCHRUN_PORT = 29500
TORCHRUN_TIMEOUT = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
_TORCHRUN_OWN_TIMEOUT_SECONDS = 30
# Longer than Slurm allows for KillWait or a --signal warning, and than any likely GraceTime.
_UNKNOWN_GRACE_SECONDS = 24 * 3600


def execution_id(job: JobRef, submission: int, attempt: int, rerun: int = 0) -> str:
    return f"{short_hash(job.uid)}-{submission}-{attempt}" + (f"-r{rerun}" if rerun else "")


def parts_of(execution: str) -> tuple[int, int, int]:
    """The submission, attempt and rerun in an execution's id."""
    _, submission, attempt, *rerun = execution.split("-")
    return int(submission), int(attempt), int(rerun[0][1:]) if rerun else 0


def job_stem(job: JobRef, room: int = 32) -> str:
    """A DNS label that starts with a letter, shows the job's name, and is unique to its UID."""
    readable = job.name.replace(".", "-")
    if not re.match("[a-z]", readable):
        readable = f"j{readable}"
    return f"{readable[:room].rstrip('-')}-{short_hash(job.uid)}"


@lru_cache(maxsize=4096)
def fingerprint(uid: str) -> str:
    return base64.b64encode(hashlib.sha256(uid.encode()).digest()).decode()[:FINGERPRINT_LENGTH]


def environment(request: Request, *, rank: str, leader: str, checkpoints: str) -> dict[str, str]:
    """Our variables for one rank. `checkpoints` is where the rank sees the checkpoint volume."""
    spec, attempt = request.spec, execution_id(request.job, request.submission, request.attempt)
    env = {
        "DISPATCH_JOB": request.job.name,
        "DISPATCH_ATTEMPT": attempt,
        "DISPATCH_EPOCH": str(request.epoch),
        "DISPATCH_RANK": rank,
        "DISPATCH_NODES": str(spec.nodes),
        "DISPATCH_LEADER": leader,
    }
    if spec.report:
        env["DISPATCH_REPORTED"] = " ".join(request.reports or [NO_REPORT] * spec.nodes)
    return env | checkpoint_settings.environment(request, attempt, checkpoints)


def torchrun_environment(
    request: Request, *, rank: str, leader: str, grace_seconds: int = _UNKNOWN_GRACE_SECONDS
) -> dict[str, str]:
    """Defaults that the job's own variables override. Without `grace_seconds`, the scheduler decides when to kill."""
    env, gpus = torchrun_timeout(grace_seconds), request.resolved.resources.gpus
    if request.spec.nodes == 1 or request.spec.array:
        return env | ({"PET_NPROC_PER_NODE": str(gpus)} if gpus else {})
    return env | {
        "PET_NNODES": str(request.spec.nodes),
        "PET_NODE_RANK": rank,
        "PET_NPROC_PER_NODE": str(gpus or 1),
        "PET_MASTER_ADDR": leader,
        "PET_MASTER_PORT": str(TORCHRUN_PORT),
    }


def torchrun_timeout(grace_seconds: int) -> dict[str, str]:
    """Keeps torchrun from killing its workers after TERM while the rank still has time to save."""
    return {TORCHRUN_TIMEOUT: str(grace_seconds)} if grace_seconds > _TORCHRUN_OWN_TIMEOUT_SECONDS else {}


def argv(spec: JobSpec, prelude: Sequence[str] = ()) -> list[str]:
    """The command as arguments of the shell that runs `setup`, so that the shell never reads it."""
    if spec.runs_entrypoint:
        raise ValueError("the job runs its image's entrypoint, so it has no argv; pass on spec.args")
    setup = [*prelude, *checkpoint_settings.before_setup(spec), *spec.setup]
    if not setup:
        return list(spec.command)
    # A function has its own arguments, so no setup line can shift or replace the command.
    lines = ["set -e", "dispatch_setup() {", ":", *setup, "}", "dispatch_setup", *uploads.after_setup(spec)]
    lines += [*checkpoint_settings.after_setup(spec), *([hangs.AFTER_SETUP] if spec.hang_timeout else [])]
    script = "\n".join([*lines, 'exec "$@"'])
    return ["sh", "-c", script, "setup", *spec.command]
