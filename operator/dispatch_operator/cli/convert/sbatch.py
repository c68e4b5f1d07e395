"""An sbatch script. Its directives become fields. The rest becomes the command, which runs once and may call srun."""

import re
from pathlib import PurePosixPath

from dispatch_operator.api.batch import MAX_ACTIVE_JOBS, MAX_TASKS
from dispatch_operator.cli.convert import directives, retries, slurm_fields
from dispatch_operator.cli.convert.directives import Options
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Hints, Target, capped, object_name

_INTERPRETERS_WITH_C = re.compile(r"(ba|da|k|z|c|tc)?sh|python[0-9.]*")
_OTHER_SCHEDULER = re.compile(r"#(PBS|BSUB)\s*-")
_REQUEUES_ITSELF = re.compile(r"(?!\s*#).*\bscontrol\b[^;|&#]*\brequeue(hold)?\b(?!=)")
_ARRAY_PART = re.compile(r"\[? *([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?\]?(?:%([0-9]{0,9})\]?)?")
_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_INDEX = "SLURM_ARRAY_TASK_ID"
_MAX_LISTED = 10_000
_REQUEUES = 3
_CHANGED_VARIABLES = {
    "SLURM_SUBMIT_DIR": "is now a folder of the operator's; set workingDir, and use $PWD",
    "SLURM_JOB_NAME": "is now the operator's choice; use DISPATCH_JOB",
    "SLURM_ARRAY_JOB_ID": "is not set, as each task is a Slurm job of its own",
    "SLURM_RESTART_COUNT": "does not count resubmissions; use DISPATCH_EPOCH",
}


def convert(source: Field, hints: Hints) -> Target:
    text = source.text().lstrip("\n")
    first = source.value.count("\n", 0, len(source.value) - len(text)) + 1
    lines = [Field(line, f"line {number}", source.notes) for number, line in enumerate(text.split("\n"), first)]
    program = _interpreter(lines[0])
    options = Options(directives.find(lines))
    _block_other_schedulers(options, lines)
    body = "\n".join(line.value for line in lines if not line.used).strip("\n")
    if not re.search(r"^\s*[^#\s]", body, re.MULTILINE):
        lines[-1].block("the script has no command")
    target = Target(job={"backend": hints.backend or slurm_fields.DEFAULT_BACKEND, "slurm": {"launcher": "none"}})
    # A job that has any setup at all is run by the backend's login shell, and so gets its environment.
    target.job |= {"command": [*program, "-c", f"{body}\n"], "setup": ["true"]}
    _carry_name(options, hints, target)
    _carry_array(options["array"], body, target)
    _carry_requeue(options, lines, target)
    slurm_fields.carry(options, target)
    if target.batch:
        _note_whole_array_options(options)
    _note_environment(Field(None, "the script", source.notes), lines, target)
    return target


def _interpreter(line: Field) -> list[str]:
    if not line.value.lstrip().startswith("#!"):
        line.change("names no interpreter, so bash is assumed")
        return ["bash"]
    words = line.text().lstrip()[2:].split()
    if not any(_INTERPRETERS_WITH_C.fullmatch(PurePosixPath(word).name) for word in words):
        line.block("only a shell or Python takes a script as an argument; run the file from a shell script")
    return words


def _block_other_schedulers(options: Options, lines: list[Field]) -> None:
    if not options["ignore-pbs"].take() and (line := next((x for x in lines if _OTHER_SCHEDULER.match(x.value)), None)):
        line.block("sbatch also obeys #PBS and #BSUB lines; write them as #SBATCH lines, or add #SBATCH --ignore-pbs")


def _carry_name(options: Options, hints: Hints, target: Target) -> None:
    written = options["job-name"].text()
    target.metadata["name"] = name = object_name(written) if written else hints.name
    if name != written:
        options["job-name"].change(f"becomes the Kubernetes name {name}")


def _carry_requeue(options: Options, lines: list[Field], target: Target) -> None:
    asked = options["requeue"] or Field(None, "--requeue", lines[0].notes)
    if options["no-requeue"].take():
        return
    target.job["policy"] = {"rules": retries.rerun_rules(retries.DISRUPTIONS, _REQUEUES)}
    if isinstance(asked.value, str):
        asked.change(f"is read without its value, {asked.value}")
    usual = "" if asked.take() else ", Slurm's default,"
    asked.change(f"requeueing{usual} becomes a rule that resubmits {_REQUEUES} times after a preemption or a lost node")
    command = next((line for line in lines if _REQUEUES_ITSELF.match(line.value)), None)
    if command and target.batch:
        command.block("a batch's task cannot requeue itself; make it exit with an error, and set taskRetries")
    elif asked and target.batch:
        asked.change(
            "scontrol requeue fails on a batch's task; to run it again, exit with an error and set taskRetries"
        )
    elif reason := command or asked:
        # Only a rule that Slurm itself enforces lets `scontrol requeue` work, and keeps the job's id.
        policy, budget = target.job["policy"], retries.UNLIMITED_BUDGET
        policy["rules"].append({"name": "requeued", "causes": ["requeued"], "action": "requeue", "budget": budget})
        policy["acceptUnverified"] = [{"rule": "requeued", "enforcer": "backend"}]
        reason.change(f"the rule named requeued lets scontrol requeue run the job again, at most {budget} times")


def _carry_array(option: Field, body: str, target: Target) -> None:
    if not (text := option.text()):
        return
    spans, at_once = _array(option, text)
    count = sum(map(len, spans))
    if count > (MAX_TASKS if len(spans) == 1 else _MAX_LISTED):
        option.block(f"a batch takes one range of {MAX_TASKS:,} indexes, or a list of {_MAX_LISTED:,}; split it")
        return
    if len(spans) == 1:
        index = f"$(({spans[0].start} + {spans[0].step} * DISPATCH_TASK_INDEX))"
        target.job["command"][:0] = ["sh", "-c", f'export {_INDEX}={index}; exec "$@"', "sh"]
        target.sweep(count=count)
    else:
        indexes = sorted({index for span in spans for index in span})
        target.sweep(matrix={_INDEX: indexes})
        count = len(indexes)
    target.batch["maxActiveJobs"] = capped(option, min(at_once or count, count), MAX_ACTIVE_JOBS, "maxActiveJobs")
    facts = {"COUNT": count, "MIN": min(s[0] for s in spans), "MAX": max(s[-1] for s in spans), "STEP": spans[0].step}
    names = {f"SLURM_ARRAY_TASK_{key}": str(value) for key, value in facts.items()}
    target.section("env").update({name: value for name, value in names.items() if name in body})
    option.change(f"each element is a task and a Slurm job of its own; it keeps {_INDEX}, but tasks count from 0")


def _array(option: Field, text: str) -> tuple[list[range], int]:
    parts = [_ARRAY_PART.fullmatch(part) for part in text.split(",") if part]
    spans = [range(int(p[1]), int(p[2] or p[1]) + 1, int(p[3] or 1)) if p else range(0) for p in parts]
    if not (spans and all(spans)):
        raise option.error("must be indexes and rising ranges, such as 0-15, 1,3,7-9 or 0-15:4%2")
    return spans, next((int(p[4]) for p in parts if p and p[4]), 0)


def _note_whole_array_options(options: Options) -> None:
    """Slurm applies these once to an array, but a batch passes them to each task's job when it submits that job."""
    mail, dependency = options["mail-type"], options["dependency"]
    if mail and not {"NONE", "ARRAY_TASKS"} & set(mail.value.upper().split(",")):
        mail.change("now sends mail for each task, and not once for the array; remove it if that is too much")
    if dependency and "aftercorr" in dependency.value.lower():
        dependency.change(
            "aftercorr no longer pairs elements by index, as a task's job is not in an array; "
            "use afterok to wait for all of the other array"
        )
    if dependency:
        dependency.change("is checked as each task is submitted, when Slurm may have forgotten the job that it names")
    for option in options["begin"], options["deadline"]:
        if option and not _DATE.match(option.value):
            option.change("is worked out anew as each task is submitted; write a date, such as 2030-01-31T18:00")


def _note_environment(script: Field, lines: list[Field], target: Target) -> None:
    script.change("gets a login shell's environment, through setup, and not that of whoever ran sbatch")
    if "workingDir" not in target.job:
        script.change("starts in the backend's directory, and not where sbatch ran; set workingDir")
    for name, how in _CHANGED_VARIABLES.items():
        if line := next((line for line in lines if name in line.value), None):
            line.change(f"{name} {how}")
    if line := next((line for line in lines if re.search(r"\$0|\$\{0|BASH_SOURCE|__file__", line.value)), None):
        line.change("the script is no longer a file, so it has no path of its own")
