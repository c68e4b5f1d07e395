"""Which of sbatch's options a job may pass.

We list the allowed options rather than the forbidden ones, because sbatch accepts abbreviations, and an option that
lacks its value takes the next argument as its value.
"""

import re
from collections.abc import Collection, Iterator

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.reading import nearest


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TASK_LAYOUT = _names("ntasks ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu cpus-per-task")
_MEMORY = _names("mem-per-cpu mem-per-gpu")
_GPUS = _names("gres gpus gpus-per-node gpus-per-socket gpus-per-task")
_WITH_VALUE = (TASK_LAYOUT | _MEMORY | _GPUS) | _names(
    "acctg-freq begin constraint core-spec cores-per-socket cpu-freq cpus-per-gpu deadline delay-boot dependency "
    "distribution exclude gpu-bind gpu-freq gres-flags hint licenses mail-type mail-user mcs-label mem-bind network "
    "nodelist prefer profile reservation signal sockets-per-node switches thread-spec threads-per-core time-min tmp "
    "wckey"
)
_FLAGS = _names("contiguous exclusive nice overcommit oversubscribe propagate spread-job")
_FIELDS = {
    "account": "spec.slurm.account",
    "qos": "spec.slurm.qos",
    "partition": "spec.queue",
    "time": "spec.timeLimit",
    "nodes": "spec.nodes",
    "mem": "spec.resources.memory",
    "mincpus": "spec.resources.cpu",
    "chdir": "spec.workingDir",
    "export": "spec.env",
    "array": "asArray in a DispatchBatch",
    "requeue": "a requeue rule in spec.policy",
    "no-requeue": "spec.policy, where a job with no requeue rule is never requeued",
}
_OURS = _names(
    "hold priority job-name comment output error input open-mode parsable wait wrap test-only cluster clusters "
    "uid gid no-kill export-file get-user-env ignore-pbs quiet help usage version"
)


def name_of(option: str) -> str:
    return option.removeprefix("--").partition("=")[0]


def reserved(name: str) -> str | None:
    """The reserved option that sbatch could read this name as, since it accepts abbreviations."""
    return next((ours for ours in sorted(_OURS | _FIELDS.keys()) if ours.startswith(name)), None)


def invalid_reasons(spec: JobSpec, resolved: Resolved, extra: Collection[str]) -> Iterator[str]:
    for index, option in enumerate(spec.slurm.options if spec.slurm else ()):
        if reason := _invalid_reason(option, spec, resolved, extra):
            yield f"spec.slurm.options[{index}]: {reason}"


def _invalid_reason(option: str, spec: JobSpec, resolved: Resolved, extra: Collection[str]) -> str | None:
    name, known = name_of(option), _WITH_VALUE | _FLAGS | set(extra)
    if not re.fullmatch(r"--[a-z][-\w]*(=[^\x00-\x1f]+)?", option):
        return "must be one long option on one line, written --name or --name=value"
    if name not in known:
        if ours := reserved(name):
            fix = f"use {_FIELDS[ours]}" if ours in _FIELDS else "remove it"
            return f"--{ours} is the operator's to set; {fix}"
        return f"--{name} is not a known option, nor in the backend's extraOptions; {nearest(name, sorted(known))}"
    if name in _WITH_VALUE and "=" not in option:
        return f"needs a value; write --{name}=VALUE"
    if name in TASK_LAYOUT and spec.slurm and spec.slurm.launcher == "srun":
        return "srun starts one task on each node; remove it, or set spec.slurm.launcher: none"
    if name in _MEMORY and resolved.resources.memory:
        return "conflicts with resources.memory; keep one of them"
    if name in _GPUS and resolved.resources.gpus:
        return "conflicts with resources.gpus; keep one of them"
    return None
