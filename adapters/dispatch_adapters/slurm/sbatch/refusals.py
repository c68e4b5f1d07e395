"""What a failed sbatch means. The texts are those of src/common/slurm_errno.c and src/sbatch/sbatch.c."""

from typing import Literal

from dispatch_adapters.slurm.shell import TIMED_OUT, Result

# With these, the request may have reached the controller.
_UNANSWERED = (
    "Socket timed out on send/recv operation",
    "Zero Bytes were transmitted or received",
    "Unable to contact slurm controller (send failure)",
    "Unable to contact slurm controller (receive failure)",
    "Unable to contact slurm controller (shutdown failure)",
    "Message send failure",
    "Message receive failure",
    "Communication shutdown failure",
    "Connection timed out reading",
    "Connection timed out writing",
    "Connection reset by peer",
    "Unexpected message received",
    "Unexpected missing socket error",
)
_TEMPORARY = (
    "Unable to contact slurm controller (connect failure)",
    "Communication connection failure",
    "Connection timed out establishing",
    "in standby mode",
    "Protocol authentication error",
    "Resource temporarily unavailable",
    "sleeping and retrying",
    "Job creation temporarily disabled",
    "Unable to create job record, try again",
    "MaxJobCount limit reached",
    "Rate limit exceeded",
    "Requested nodes are busy",
    "Required ports are in use",
    "Required partition not available (inactive or drain)",
    "Required node not available (down, drained or reserved)",
    "System submissions disabled",
    "I/O error writing script/environment to file",
    # Slurm names the limit on a line before "Job violates accounting/QOS policy". Other limits are permanent.
    "QOSMaxSubmitJobPerUserLimit",
    "MaxSubmitJobsPerAccount",
    "QOSGrpSubmitJobsLimit",
    "AssocMaxSubmitJobLimit",
    "AssocGrpSubmitJobsLimit",
    # These come from writing the attempt's folder, before sbatch runs.
    "No space left on device",
    "Disk quota exceeded",
    "Stale file handle",
    "Input/output error",
)
_KILLED = range(129, 160)


def classify(result: Result) -> Literal["temporary", "fatal", "no-answer"]:
    if any(text in result.errors for text in _UNANSWERED):
        return "no-answer"
    if any(text in result.errors for text in _TEMPORARY):
        return "temporary"
    if result.status in (0, TIMED_OUT) or result.status in _KILLED or not result.errors.strip():
        return "no-answer"
    return "fatal"
