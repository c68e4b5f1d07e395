"""What the task script is told, and what its report means."""

import math
import shlex
from collections.abc import Sequence

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobTemplate
from dispatch_operator.api.units import span
from dispatch_operator.core.batch import task_results
from dispatch_operator.core.batch.grouping import task_count
from dispatch_operator.core.job.output.reports import letters
from dispatch_operator.core.results import FILE_BYTES

MAX_TASKS_IN_A_JOB = 4000
"""A job's report has one letter for each task, and a pod's termination message holds 4 KiB."""
MAX_LISTING_BYTES = 120 * 1024
"""The list of tasks is passed as one argument, which Linux limits to 128 KiB."""
MAX_EARLIER_JOBS = 100
"""Their UIDs take under 4 KiB, and go in the same argument."""


def wave_size(spec: BatchSpec, gpus: int | None) -> int:
    return spec.parallel_degree * (gpus if spec.gpu_round_robin and gpus else 1)


def gpu_position(spec: BatchSpec, gpus: int | None, position: int) -> int | None:
    return position // spec.parallel_degree % gpus if spec.gpu_round_robin and gpus else None


def task_env(spec: BatchSpec, index: int) -> dict[str, str]:
    if spec.sweep is None:
        return spec.tasks[index].env
    env = {}
    for name, values in sorted((spec.sweep.matrix or {}).items(), reverse=True):
        index, choice = divmod(index, len(values))
        env[name] = values[choice]
    return dict(reversed(env.items()))


def task_line(spec: BatchSpec, index: int, gpu: int | None, env: dict[str, str]) -> str:
    if spec.sweep:
        folder, command = (spec.sweep.working_dir or "").replace("{index}", str(index)), []
    else:
        folder, command = spec.tasks[index].working_dir or "", spec.tasks[index].command
    settings = (f"{name}={value}" for name, value in env.items())
    return shlex.join(["t", str(index), "-" if gpu is None else str(gpu), folder, *settings, "--", *command]) + "\n"


def listing(spec: BatchSpec, gpus: int | None, tasks: Sequence[int]) -> str:
    """Shell text in which every word of the user's is quoted."""
    limit = math.ceil(span(spec.task_time_limit).total_seconds()) if spec.task_time_limit else ""
    element = "$DISPATCH_RANK" if spec.as_array else ""
    lines = (task_line(spec, t, gpu_position(spec, gpus, at), task_env(spec, t)) for at, t in enumerate(tasks))
    settings = f"_d_wave={wave_size(spec, gpus)} _d_retries={spec.task_retries} _d_limit={limit} _d_element={element}"
    if (share := task_results.share(task_count(spec))) < FILE_BYTES:
        settings += f" _d_share={share}"
    if spec.gpu_round_robin and not _sets_process_count(spec.template):
        settings += f" _d_default_processes={gpus}"
    return (
        f"{settings}\n"
        f't() {{ _d_task "$@" {shlex.join(spec.sweep.command if spec.sweep else ())}; }}\n'
        f"_d_tasks() {{\n{''.join(lines)}:\n}}\n"
    )


def earlier_line(uids: Sequence[str]) -> str:
    """Goes before the listing of a retry, and tells the checkpoint helper where else to look."""
    return f"export DISPATCH_CHECKPOINT_EARLIER={shlex.quote(' '.join(uids))}\n" if uids else ""


def succeeded(reports: Sequence[str], count: int, *, array: bool) -> list[bool]:
    """For each task of a job, whether its success is recorded: by its own element, or else by every rank."""
    return [letters(reports, at, array=array) == {"S"} for at in range(count)]


def _sets_process_count(template: JobTemplate) -> bool:
    """The pod is searched as text, because nothing has checked its shape yet."""
    return "PET_NPROC_PER_NODE" in template.env or "'PET_NPROC_PER_NODE'" in repr(template.pod)
