"""Tells a pod's helpers where to note its progress, and how to reach the container's log."""

from pathlib import PurePosixPath

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.identity import execution_id
from dispatch_operator.core.port import Request
from dispatch_operator.core.progress import is_reported
from dispatch_operator.kube.resources import Document

_SHELLS = ("sh", "ash", "dash", "bash")
# With hostIPC the pods of a node share this folder.
_NOTES = "/dev/shm/dispatch-progress"
# Descriptor 7 still leads to the log if the command redirects its output.
_PRELUDE = (
    "exec 7>&2",
    f'export DISPATCH_PROGRESS="{_NOTES}.$DISPATCH_ATTEMPT.$DISPATCH_RANK" DISPATCH_PROGRESS_LOG="/proc/$$/fd/7"',
)


def progress_prelude(spec: JobSpec) -> tuple[str, ...]:
    """A job that would run without a shell gets `progress_env` instead, since its image may have none."""
    if not is_reported(spec) or spec.runs_entrypoint:
        return ()
    has_shell = spec.checkpoint or spec.setup or spec.hang_timeout or spec.upload
    return _PRELUDE if has_shell or PurePosixPath(spec.command[0]).name in _SHELLS else ()


def progress_env(request: Request, base: Document) -> dict[str, str]:
    spec = request.spec
    if not spec.progress or progress_prelude(spec):
        return {}
    pod = base | (spec.pod or {}).get("spec", {})
    # Process 1 is the command only if the container has a process namespace of its own.
    process = "self" if pod.get("hostPID") or pod.get("shareProcessNamespace") else "1"
    attempt = execution_id(request.job, request.submission, request.attempt)
    return {"DISPATCH_PROGRESS": f"{_NOTES}.{attempt}", "DISPATCH_PROGRESS_LOG": f"/proc/{process}/fd/2"}
