"""Which of sbatch's options a job may pass.

We list the allowed options rather than the forbidden ones, because a later release or a site's plugin may add one that
undoes ours. An alias or an abbreviation counts as the option that it stands for.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from dispatch_adapters.slurm.sbatch import warning
from dispatch_operator.api import sbatch
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.reading import nearest


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TASK_LAYOUT = _names(
    "ntasks ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu ntasks-per-tres cpus-per-task"
)
_MEMORY = _names("mem-per-cpu mem-per-gpu")
_GPUS = _names("gres gpus gpus-per-node gpus-per-socket gpus-per-task")
_ALLOWED = (TASK_LAYOUT | _MEMORY | _GPUS) | _names(
    "acctg-freq batch begin consolidate-segments constraint contiguous core-spec cores-per-socket cpu-freq "
    "cpus-per-gpu deadline delay-boot dependency distribution exclude exclusive extra extra-node-info gpu-bind "
    "gpu-freq gres-flags hint kill-on-invalid-dep licenses mail-type mail-user mcs-label mem-bind network nice "
    "nodelist oom-kill-step overcommit oversubscribe prefer profile propagate reservation resv-ports segment signal "
    "sockets-per-node spread-job spread-segments stepmgr switches thread-spec threads-per-core time-min tmp tres-bind "
    "tres-per-task use-min-nodes wait-all-nodes wckey"
)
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


def given(spec: JobSpec) -> list[tuple[str, str]]:
    """The full name and the value of each of the job's options. Look for an option here, never in the job's text."""
    return [_name_and_value(option) for option in (spec.slurm.options if spec.slurm else ())]


def warning_of(spec: JobSpec) -> warning.WarningSignal | None:
    return warning.read(value for name, value in given(spec) if name == "signal")


def _name_and_value(option: str) -> tuple[str, str]:
    return sbatch.full_name(_written_name(option)), option.partition("=")[2]


def _written_name(option: str) -> str:
    return option.removeprefix("--").partition("=")[0]


def reserved(name: str) -> str | None:
    """The reserved option that sbatch could read this name as, since it accepts abbreviations."""
    return next((ours for ours in sorted(_OURS | _FIELDS.keys()) if ours.startswith(name)), None)


def invalid_reasons(spec: JobSpec, resolved: Resolved, extra: Collection[str]) -> Iterator[str]:
    for index, option in enumerate(spec.slurm.options if spec.slurm else ()):
        if reason := _invalid_reason(option, spec, resolved, extra):
            yield f"spec.slurm.options[{index}]: {reason}"


def _invalid_reason(option: str, spec: JobSpec, resolved: Resolved, extra: Collection[str]) -> str | None:
    if not re.fullmatch(r"--[a-z][-\w]*(=[^\x00-\x1f]+)?", option):
        return _malformed_reason(option)
    (name, value), written = _name_and_value(option), _written_name(option)
    # A plugin's option may look like an abbreviation, and then only the site knows whether it takes a value.
    if (written not in extra or written in sbatch.ARGUMENTS) and (reason := _disallowed_reason(option, extra)):
        return reason
    if name == "signal" and not warning.read([value]):
        return f"write --signal={warning.FORM}"
    if name in TASK_LAYOUT and spec.slurm and spec.slurm.launcher == "srun":
        return "srun starts one task on each node; remove it, or set spec.slurm.launcher: none"
    if name in _MEMORY and resolved.resources.memory:
        return "conflicts with resources.memory; keep one of them"
    if name in _GPUS and resolved.resources.gpus:
        return "conflicts with resources.gpus; keep one of them"
    return None


def _malformed_reason(option: str) -> str:
    with suppress(sbatch.OptionError):
        for name, _ in sbatch.read(option):
            if reason := _ours_reason(name):
                return f"must be one long option, and {reason}"
    return "must be one long option on one line, written --name or --name=value"


def _disallowed_reason(option: str, extra: Collection[str]) -> str | None:
    try:
        ((name, value),) = sbatch.read(option)
    except sbatch.OptionError as error:
        return str(error)
    if reason := _ours_reason(name):
        return reason
    if name not in (known := _ALLOWED | set(extra)):
        if name in sbatch.ARGUMENTS:
            return f"--{name} is not allowed by default; remove it, or add {name} to the backend's extraOptions"
        return f"--{name} is not a known option, nor in the backend's extraOptions; {nearest(name, sorted(known))}"
    if value is None and sbatch.ARGUMENTS.get(name) == "required":
        return f"needs a value; write --{name}=VALUE"
    return None


def _ours_reason(name: str) -> str | None:
    if name in _FIELDS:
        return f"--{name} is the operator's to set; use {_FIELDS[name]}"
    return f"--{name} is the operator's to set; remove it" if name in _OURS else None
