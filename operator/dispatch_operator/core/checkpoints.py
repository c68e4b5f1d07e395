"""What `spec.checkpoint` means on any backend: its checks, its sentences in the plan, and what a rank is told."""

from collections.abc import Iterator, Mapping

from dispatch_operator.api.job import Checkpoint, JobSpec
from dispatch_operator.core.port import Request
from dispatch_operator.runner import helper_files, progress_files

_INJECT = 'export PYTHONPATH="$DISPATCH_HELPERS/inject${PYTHONPATH:+:$PYTHONPATH}"'

UNUSED_MARK = "dispatch-checkpoint: unused"
"""Each rank starts by writing this to the file DISPATCH_CHECKPOINT_UNUSED. The helper removes that line."""
_MARK = f'{{ echo "{UNUSED_MARK} by this rank" >"$DISPATCH_CHECKPOINT_UNUSED"; }} 2>/dev/null || :'
_NOT_CALLED = "dispatch: this execution starts from zero, as no earlier one called the checkpoint helper"
_CALLED = "dispatch: the checkpoint helper has been called now"
_UNUSED = '"$DISPATCH_HELPERS/dispatch-checkpoint" unused >/dev/null 2>&1 </dev/null'
# Earlier executions may only have ended too soon. So the check goes on for an hour, to take its words back.
_CHECK = f"""\
if [ "${{DISPATCH_CHECKPOINT_RERUN-}}/$DISPATCH_RANK" = 1/0 ] && {_UNUSED}; then
echo "{_NOT_CALLED}"
(for dispatch_wait in {" ".join(str(2**power) for power in range(12))}; do
sleep $dispatch_wait && kill -0 $$ || exit
{_UNUSED} || {{ echo "{_CALLED}"; exit; }}
done 2>/dev/null &)
fi"""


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
    if request.ran_before and checkpoint.mode == "isolated":
        env["DISPATCH_CHECKPOINT_RERUN"] = "1"
    return env


def helpers(spec: JobSpec) -> Mapping[str, str]:
    """The files in DISPATCH_HELPERS, by path."""
    if checkpoint := spec.checkpoint:
        return helper_files(bucket=bool(checkpoint.url), framework=checkpoint.framework)
    return progress_files() if spec.progress else {}


def before_setup(spec: JobSpec) -> list[str]:
    lines = ['mkdir -p "$DISPATCH_CHECKPOINT_DIR"'] if spec.checkpoint else []
    if use_is_watched(spec):
        lines += [_MARK] if checks_after_setup(spec) else [_MARK, _CHECK]
    return lines


def after_setup(spec: JobSpec) -> list[str]:
    """The shell extends PYTHONPATH, and does so last, since the image and `setup` may set it too."""
    lines = [_CHECK] if use_is_watched(spec) and checks_after_setup(spec) else []
    return [*lines, _INJECT] if spec.checkpoint and spec.checkpoint.framework else lines


def use_is_watched(spec: JobSpec) -> bool:
    """Whether status warns if the job never calls the helper. A report takes the file that the mark would go in."""
    return spec.checkpoint is not None and spec.checkpoint.mode == "isolated" and not spec.report


def checks_after_setup(spec: JobSpec) -> bool:
    """`setup` may be what supplies the library and the credentials for a bucket."""
    return bool(spec.checkpoint and spec.checkpoint.url and spec.setup)


def helper_called(first_output: str) -> bool | None:
    """What rank 0 of a rerun has said about it. It says nothing if an earlier execution called the helper."""
    return _CALLED in first_output if _NOT_CALLED in first_output else None


def _parts(spec: JobSpec) -> int:
    return 1 if spec.array else spec.nodes
