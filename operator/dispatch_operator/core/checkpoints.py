"""What `spec.checkpoint` means on any backend: its checks, its sentences in the plan, and what a rank is told."""

from collections.abc import Iterator

from dispatch_operator.api.job import Checkpoint, JobSpec
from dispatch_operator.core.port import Request

_INJECT = 'export PYTHONPATH="$DISPATCH_HELPERS/inject${PYTHONPATH:+:$PYTHONPATH}"'


def problems(checkpoint: Checkpoint) -> Iterator[str]:
    if [checkpoint.claim_name, checkpoint.volume, checkpoint.path, checkpoint.url].count(None) != 3:
        yield "spec.checkpoint: say where it is kept, with exactly one of claimName, volume, path and url"
    if checkpoint.mode == "shared":
        given = {"resumeFrom": checkpoint.resume_from, "url": checkpoint.url, "framework": checkpoint.framework}
        for field in (field for field, value in given.items() if value):
            yield f"spec.checkpoint.{field}: needs published checkpoints; use mode: isolated, or remove it"


def notes(spec: JobSpec) -> Iterator[str]:
    if (checkpoint := spec.checkpoint) is None:
        return
    if checkpoint.framework:
        yield (
            f"The {checkpoint.framework.title()} Trainer resumes and publishes by itself, and saves when it is told to "
            "stop. What the script itself writes is not fenced."
        )
    if checkpoint.url:
        parts = f" One counts once all {spec.nodes} nodes have published their part." if _parts(spec) > 1 else ""
        yield f"Checkpoints go to {checkpoint.url}, which needs obstore and credentials in the job.{parts}"


def environment(request: Request, attempt: str, root: str) -> dict[str, str]:
    """`root` is where the rank sees the volume. With a bucket it is a scratch folder of the rank's own."""
    if (checkpoint := request.spec.checkpoint) is None:
        return {}
    folder, storage = f"{root}/{request.job.uid}", (checkpoint.url or root).rstrip("/")
    env = {
        "DISPATCH_CHECKPOINT_MODE": checkpoint.mode,
        "DISPATCH_CHECKPOINT_DIR": folder if checkpoint.mode == "shared" else f"{folder}/exec/{attempt}",
        "DISPATCH_CHECKPOINT_KEEP": str(checkpoint.keep),
    }
    if checkpoint.resume_from:
        env["DISPATCH_CHECKPOINT_FROM"] = f"{storage}/{checkpoint.resume_from}"
    if checkpoint.url:
        env["DISPATCH_CHECKPOINT_URL"] = f"{storage}/{request.job.uid}"
        env["DISPATCH_CHECKPOINT_PARTS"] = str(_parts(request.spec))
    if checkpoint.framework:
        env["DISPATCH_CHECKPOINT_FRAMEWORK"] = checkpoint.framework
    return env


def before_setup(spec: JobSpec) -> list[str]:
    return ['mkdir -p "$DISPATCH_CHECKPOINT_DIR"'] if spec.checkpoint else []


def after_setup(spec: JobSpec) -> list[str]:
    """The shell extends PYTHONPATH, and does so last, since the image and `setup` may set it too."""
    return [_INJECT] if spec.checkpoint and spec.checkpoint.framework else []


def _parts(spec: JobSpec) -> int:
    return 1 if spec.array else spec.nodes
