"""Builds the script that submits one attempt: it writes job.sh, rank.sh and `rules`, then runs `sbatch --hold`.

A user's text is always quoted. Of the files, only rank.sh holds any; the batch script job.sh holds none.
"""

import math
import shlex
from collections.abc import Iterator
from shlex import quote

from dispatch_adapters.slurm import names, notes
from dispatch_adapters.slurm.sbatch import options
from dispatch_adapters.slurm.sbatch.uploads import archive_path
from dispatch_adapters.slurm.settings import Settings
from dispatch_operator.api.slurm import Slurm
from dispatch_operator.api.units import MEBIBYTE, amount, span
from dispatch_operator.core import hangs, identity, uploads
from dispatch_operator.core.checkpoints import helpers, use_is_watched
from dispatch_operator.core.port import Request
from dispatch_operator.core.progress import is_reported
from dispatch_operator.runner import stack_printer

# Placeholders for values that are known only on the node. A user's value cannot contain a NUL, so cannot match them.
_RANK, _LEADER = "\0rank", "\0leader"
_AT_RUN_TIME = {_RANK: '"$dispatch_rank"', _LEADER: '"$dispatch_leader"'}
# The path is the same on every node, since sharded saves send rank 0's to the others. Nodes may share the folder, so
# each rank signs in. The path is written down for clean.sh, which a step that the rank starts must not inherit.
_SCRATCH = """\
dispatch_scratch=$dispatch_scratch/dispatch-$dispatch_id.$dispatch_run.scratch
mkdir -m 700 "$dispatch_scratch" 2>/dev/null || :
[ -O "$dispatch_scratch" ] && [ ! -L "$dispatch_scratch" ] && mkdir -p "$dispatch_scratch/ranks/$dispatch_rank" ||
    { printf 'cannot make %s; set TMPDIR in spec.env\\n' "$dispatch_scratch"; dispatch_unlaunched; }
printf '%s\\n' "$dispatch_scratch" >"$dispatch_files.scratch"
unset SLURM_TASK_EPILOG"""
_RANK_START = """\
dispatch_folder=$1 dispatch_id=$2 dispatch_run=$3 dispatch_leader=$4
dispatch_rank=${SLURM_ARRAY_TASK_ID:-${SLURM_PROCID:-0}}
dispatch_files=$1/$2.$3.$dispatch_rank
exec >>"$dispatch_files.out" 2>&1 </dev/null
dispatch_unlaunched() { : >"$dispatch_folder/notes/$dispatch_id.$dispatch_run.unlaunched"; exit 127; }
export DISPATCH_UNFINISHED="$1/$2.$3.unfinished"
[ ! -d "$1/bin" ] || PATH=$1/bin:$PATH
dispatch_rerun=
[ "$dispatch_run" -eq 0 ] || dispatch_rerun=-r$dispatch_run"""


def submit_script(request: Request, settings: Settings) -> str:
    folder = names.attempt_folder(settings.directory, request.job, request.submission, request.attempt)
    slurm = request.spec.slurm or Slurm()
    written = {
        "job.sh": "\n".join(["#!/bin/sh", *map(notes.read_script, ("notes.sh", "sbatch/warning.sh", "sbatch/job.sh"))]),
        "rank.sh": "\n".join(_rank_script(request, settings, folder)) + "\n",
        "rules": "".join(f"{line}\n" for line in _rules(request)),
    }
    programs = {f"helpers/{name}": text for name, text in helpers(request.spec).items()}
    if request.spec.hang_timeout:
        programs["stacks/sitecustomize.py"] = stack_printer()
    if not _may_requeue(request):
        programs["bin/scontrol"] = notes.read_script("sbatch/scontrol.sh")
    subfolders = dict.fromkeys(["notes", *(name.rpartition("/")[0] for name in programs)])
    if request.spec.checkpoint and request.spec.checkpoint.url:
        programs["clean.sh"] = notes.read_script("sbatch/clean.sh")
    wait_seconds = math.ceil(span(request.resolved.launch_limit).total_seconds())
    shell = settings.setup_shell if request.spec.setup else ["/bin/sh"]
    signal = options.warning_of(request.spec)
    # With srun the ranks are the job's only step, and there is no script of the user's to warn.
    part = "script" if signal and signal.batch and slurm.launcher == "none" else "steps"
    arguments = [slurm.launcher, str(wait_seconds), str(signal.number if signal else 0), part, *shell]
    sbatch = ["sbatch", *_options(request, slurm, folder), "job.sh", *arguments]
    return "\n".join(
        [
            "set -e",
            f"(umask 077; mkdir -p {shlex.join(f'{folder}/{name}' for name in subfolders)})",
            f"cd {quote(folder)}",
            *(f"printf %s {quote(text)} >{name}" for name, text in (written | programs).items()),
            *(f"chmod +x {name}" for name in programs),
            # sbatch must come last. If a later command failed, that would look like a refusal although the job exists.
            f"slurm {shlex.join(sbatch)}",
        ]
    )


def _options(request: Request, slurm: Slurm, folder: str) -> list[str]:
    spec, resolved, resources = request.spec, request.resolved, request.resolved.resources
    theirs = dict(options.given(spec))
    own_layout = bool(options.TASK_LAYOUT & theirs.keys())
    cores = resources.cpu and math.ceil(amount(resources.cpu))
    excluded = [*filter(None, [theirs.get("exclude")]), *request.avoid_nodes]
    seconds = math.ceil(span(resolved.time_limit or "0").total_seconds())
    signal = options.warning_of(spec)
    values = {
        "job-name": names.job_name(request.job),
        "comment": names.AttemptTag(request.job.uid, request.submission, request.attempt),
        "chdir": folder,
        "output": f"{folder}/{'%A_%a' if spec.array else '%j'}.slurm",
        "open-mode": "append",
        "array": spec.array and f"0-{spec.nodes - 1}",
        "nodes": 1 if spec.array else spec.nodes,
        "ntasks-per-node": not own_layout and 1,
        "mincpus" if own_layout or "cpus-per-gpu" in theirs else "cpus-per-task": cores,
        "mem": resources.memory and f"{math.ceil(amount(resources.memory) / MEBIBYTE)}M",
        "gres": resources.gpus and f"gpu:{resources.gpus}",
        "time": math.ceil(seconds / 60),
        "signal": signal and signal.option(rounding=-seconds % 60),
        "partition": resolved.queue,
        "account": slurm.account,
        "qos": slurm.qos,
        "exclude": ",".join(excluded),
        "nodelist": ",".join(filter(None, request.same_nodes)),
    }
    # Our options come last, so they win. If one of a site's extra options lacks its value, it takes --ignore-pbs as
    # that value, which does no harm.
    return [
        *slurm.options,
        "--ignore-pbs",
        "--parsable",
        "--hold",
        "--requeue" if _may_requeue(request) else "--no-requeue",
        *(f"--{name}={value}" for name, value in values.items() if value),
    ]


def _may_requeue(request: Request) -> bool:
    return any(request.budgets.values())


def _rules(request: Request) -> Iterator[str]:
    """The lines of the file `rules`.

    Rules with another enforcer are listed too, so that a catch-all rule of the backend does not take their exit codes.
    """
    for index, rule in enumerate(request.spec.policy.rules):
        tail = f"{index} {request.budgets[index]}" if index in request.budgets else "- 0"
        for cause in rule.causes:
            for code in map(str, rule.exit_codes) if cause == "non-zero-exit" and rule.exit_codes else ["*"]:
                yield f"{cause} {code} {tail}"


def _rank_script(request: Request, settings: Settings, folder: str) -> Iterator[str]:
    spec, checkpoint = request.spec, request.spec.checkpoint
    checkpoints = (checkpoint and checkpoint.path) or ""
    env = identity.torchrun_environment(request, rank=_RANK, leader=_LEADER) | spec.env
    env |= identity.environment(request, rank=_RANK, leader=_LEADER, checkpoints=checkpoints.rstrip("/"))
    words = {name: _AT_RUN_TIME.get(value) or quote(value) for name, value in env.items()}
    words["DISPATCH_ATTEMPT"] += '"$dispatch_rerun"'
    words["DISPATCH_EPOCH"] = f"$(({request.epoch} + dispatch_run))"
    if is_reported(spec):
        words["DISPATCH_HELPERS"] = quote(f"{folder}/helpers")
        words["DISPATCH_PROGRESS"] = '"$dispatch_files.progress"'
    if checkpoint:
        if checkpoint.url:
            words["DISPATCH_CHECKPOINT_DIR"] = '"$dispatch_scratch"' + words["DISPATCH_CHECKPOINT_DIR"]
        if checkpoint.mode == "isolated":
            words["DISPATCH_CHECKPOINT_DIR"] += '"$dispatch_rerun"'
            words.setdefault("DISPATCH_CHECKPOINT_RERUN", "$((dispatch_run > 0))")
    if use_is_watched(spec):
        words["DISPATCH_CHECKPOINT_UNUSED"] = '"$dispatch_files.unused"'
    if spec.hang_timeout:
        words["DISPATCH_HEARTBEAT"] = '"$dispatch_files.beat"'
    if spec.report:
        words["DISPATCH_REPORT"] = '"$dispatch_files.report"'
    else:
        words["DISPATCH_RESULT"] = '"$dispatch_files.result"'
    if signal := options.warning_of(spec):
        words["DISPATCH_WARNING"] = str(signal.number)
    yield _RANK_START
    if checkpoint and checkpoint.url:
        yield "dispatch_scratch=" + (quote(spec.env["TMPDIR"]) if spec.env.get("TMPDIR") else "${TMPDIR:-/tmp}")
        yield _SCRATCH
    job_folder = names.job_folder(settings.directory, request.job)
    yield f"cd {quote(spec.working_dir or job_folder)} || dispatch_unlaunched"
    # In one command, so that a user's variable cannot change the value of a later one.
    yield "export " + " ".join(f"{name}={word}" for name, word in words.items())
    if spec.upload:
        # As on pods, each rank of each run has a copy of its own. So nodes never write to the same files.
        work = quote(f"{job_folder}/work/") + '"$DISPATCH_ATTEMPT.$dispatch_rank"'
        archive = archive_path(settings.directory, request.job, spec.upload.sha256)
        yield from uploads.before_setup(spec, folder=work, archive=archive, give_up="dispatch_unlaunched")
    if not spec.setup:
        program = quote(spec.command[0])
        yield f"command -v -- {program} >/dev/null || {{ printf '%s: not found\\n' {program}; dispatch_unlaunched; }}"
    yield f"set -- {shlex.join(spec.command)}"
    argv = identity.argv(spec, [hangs.print_stacks(f"{folder}/stacks")] if spec.hang_timeout else [])
    # This shell runs the setup itself, since a new shell would lack the login shell's functions, such as `module`.
    yield 'exec "$@"' if argv == spec.command else f"eval {quote(argv[2])}"
