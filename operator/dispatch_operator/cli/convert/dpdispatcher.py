"""A DPDispatcher submission, as `dpdisp submit` takes it. A batch groups its tasks as DPDispatcher does."""

import posixpath
import re
import shlex

from dispatch_operator.cli.convert import directives, retries, slurm_fields
from dispatch_operator.cli.convert.directives import Options
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import MAX_TASK_RETRIES, Hints, Target, capped, object_name, without_empty
from dispatch_operator.kube.resources import Document

_NO_COPYING = "nothing is copied; keep the files on a volume or a shared file system"
_ONE_NODE_ONLY = "every node of a batch's job runs every task; write a DispatchJob for each task"
_DEFAULT_RETRIES = 3
# DPDispatcher writes envs, modules and sourced files into its script without quotes.
_SHELL_SYNTAX = re.compile(r"""[$`~'"\\;&|<>()]""")


def convert(source: Field, hints: Hints) -> Target:
    target, machine, resources = Target({"name": hints.name}), source["machine"], source["resources"]
    if not source["task_list"].items():
        raise source["task_list"].error("needs at least one task")
    _carry_backend(machine["batch_type"], hints, target)
    _carry_resources(resources, target)
    _carry_setup(resources, target)
    _carry_retries(machine["retry_count"], target)
    base = _folder(source, target)
    for key in ("forward_common_files", "backward_common_files"):
        source[key].drop(_NO_COPYING)
    if not source["continue_on_failure"].flag():
        source["continue_on_failure"].change("a task that fails for good does not stop the others")
    target.batch["tasks"] = [_task(task, base) for task in source["task_list"].items()]
    return target


def _carry_backend(kind: Field, hints: Hints, target: Target) -> None:
    name = kind.text().lower()
    if hints.backend or (name.startswith("slurm") and not hints.image):
        target.job["backend"] = hints.backend or slurm_fields.DEFAULT_BACKEND
        target.section("slurm")["launcher"] = "none"
        if name != "slurm":
            kind.change("each group is one ordinary Slurm job")
    elif hints.image:
        target.job["image"] = hints.image
        kind.change("the tasks run in pods; the image must have bash, and their files must be on a volume in pod")
    else:
        kind.block("only pods and Slurm can run a batch; pass --image for pods, or --backend for Slurm")


def _carry_resources(source: Field, target: Target) -> None:
    strategy, on_slurm = source["strategy"], "slurm" in target.job
    nodes, cores, gpus = source["number_node"].count(1), source["cpu_per_node"].count(1), source["gpu_per_node"].count()
    queue, size = source["queue_name"].text(), source["group_size"]
    if not size:
        raise size.missing()
    if nodes > 1:
        source["number_node"].block(_ONE_NODE_ONLY)
    facts = {"NUMBER_NODE": nodes, "CPU_PER_NODE": cores, "GPU_PER_NODE": gpus, "QUEUE_NAME": queue}
    target.job["env"] = {f"DPDISPATCHER_{key}": str(v) for key, v in (facts | {"GROUP_SIZE": size.count()}).items()}
    target.job["queue"] = queue
    target.batch["groupSize"] = size.count()
    if source["para_deg"].count(1) != 1:
        target.batch["parallelDegree"] = source["para_deg"].count()
    if strategy["if_cuda_multi_devices"].flag():
        target.batch["gpuRoundRobin"] = True
    if wait := _number(source["wait_time"]):
        target.batch["jobDelay"] = f"{wait:g}s"
    if ratio := _number(strategy["ratio_unfinished"]):
        target.batch["tolerate"] = f"{ratio * 100:.4g}%"
        strategy["ratio_unfinished"].change("becomes tolerate: that share may fail, but slow tasks are waited for")
    if on_slurm:
        _carry_flags(source, cores, gpus, target)
        return
    target.section("resources").update({key: count for key, count in (("gpus", gpus), ("cpu", cores)) if count})
    if queue:
        source["queue_name"].change("must now name a Kueue LocalQueue")


def _carry_flags(source: Field, cores: int, gpus: int, target: Target) -> None:
    """Reads the header that DPDispatcher would have written, in which a custom flag can override the other fields."""
    gpu_line = source.at("kwargs.custom_gpu_line")
    header = [
        (source["number_node"], "#SBATCH --nodes=1"),
        (source["cpu_per_node"], f"#SBATCH --ntasks-per-node={cores}"),
        *([(source["gpu_per_node"], f"#SBATCH --gres=gpu:{gpus}")] if gpus and gpu_line.value is None else ()),
        *((flag, flag.text()) for flag in (gpu_line, *source["custom_flags"].items())),
    ]
    lines = [Field(line, field.path, field.notes) for field, text in header for line in text.splitlines()]
    options = Options(directives.find(lines))
    for line in lines:
        if not line.used and line.value.strip():
            line.drop("only #SBATCH lines before the first command are read; put shell lines in setup")
    if name := options["job-name"].text():
        target.metadata["name"] = object_name(name)
    slurm_fields.carry(options, target)
    if target.job.pop("nodes") > 1:
        options["nodes"].block(_ONE_NODE_ONLY)


def _carry_setup(source: Field, target: Target) -> None:
    load = "source" if "slurm" in target.job else "."
    setup = ["module purge"] if source["module_purge"].flag() else []
    for key, verb in (("module_unload_list", "module unload"), ("module_list", "module load"), ("source_list", load)):
        setup += [f"{verb} {shlex.join(words)}" for words in map(_words, source[key].items()) if words]
    for name, entry in source["envs"].entries().items():
        # DPDispatcher exports each item of a list in turn, after the lines above.
        items = entry.items() if isinstance(entry.value, list) else [entry]
        for item in items:
            if isinstance(item.value, dict | list):
                raise item.error("must be text or a number")
            target.section("env")[name] = value = str(item.take())
            if item is not items[-1]:
                item.drop(f"env holds one value, the last; to build on this one, {_export_fix(name)}")
            elif found := _SHELL_SYNTAX.search(value):
                item.change(
                    f"no shell reads it now, so {found[0]!r} stays as it is; if one should, {_export_fix(name)}"
                )
    if setup and source["envs"]:
        source["envs"].change("is set before setup and not after it, so a module or a sourced file can override it")
    target.job["setup"] = setup + source["prepend_script"].texts()
    if target.job["setup"]:
        source.change("modules, sourced files and prepend_script become setup, whose first failure ends the job")
    source["append_script"].drop("nothing runs after a group's tasks")


def _export_fix(name: str) -> str:
    return f"remove {name} from env, and write export {name}=... in setup"


def _carry_retries(limit: Field, target: Target) -> None:
    if count := capped(limit, limit.count(_DEFAULT_RETRIES), MAX_TASK_RETRIES, "taskRetries"):
        target.batch["taskRetries"] = count
        target.job["policy"] = {
            "rules": retries.rerun_rules([*retries.DISRUPTIONS, "out-of-memory", "time-limit"], count)
        }
        limit.change(f"a task that fails is retried {count} times at once, and a group that is lost is resubmitted")


def _folder(source: Field, target: Target) -> str:
    """An absolute base folder becomes the batch's workingDir. A relative one is returned, to go before each task's."""
    machine, base = source["machine"], source["work_base"]
    if machine["context_type"].text().lower() not in ("lazylocal", "lazylocalcontext"):
        machine["context_type"].change(_NO_COPYING)
    machine["remote_profile"].drop("how to log in is the DispatchBackend's to say")
    machine["remote_root"].drop("the tasks run in local_root and work_base, as nothing is copied")
    folder = posixpath.normpath(posixpath.join(machine["local_root"].text(), base.text()))
    if folder.startswith("/"):
        target.job["workingDir"] = folder
        return ""
    base.change("was relative to where DPDispatcher ran; set template.workingDir to that folder")
    return folder


def _task(source: Field, base: str) -> Document:
    if not (command := source["command"].text()):
        raise source["command"].missing()
    for key in ("forward_files", "backward_files"):
        source[key].drop(_NO_COPYING)
    redirections = []
    for key, stream, usual in (("outlog", 1, "log"), ("errlog", 2, "err")):
        # If the key is absent, DPDispatcher writes its default file. If it is null, it writes none.
        if file := source[key].text("" if key in source.value else usual):
            redirections.append(f"{stream}>>{shlex.quote(file)}")
            source[key].change("stays a file, so kubectl dispatch logs does not show it")
    script = f"exec {' '.join(redirections)}; {command}" if redirections else command
    folder = posixpath.normpath(posixpath.join(base, source["task_work_path"].text()))
    name = source["task_name"].text()
    if name != (word := "-".join(name.encode("ascii", "replace").decode().split())):
        source["task_name"].change("becomes one word of ASCII")
    return without_empty(
        {"name": word, "command": ["bash", "-c", script], "workingDir": folder if folder != "." else ""}
    )


def _number(source: Field) -> float:
    value = source.take() or 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 10**6:
        raise source.error("must be a number from 0 to a million, without quotes")
    return float(value)


def _words(source: Field) -> list[str]:
    try:
        words = shlex.split(source.text())
    except ValueError as error:
        raise source.error(str(error).lower()) from None
    if re.search(r"[$`~*?[{;&|<>()#]", source.text()):
        source.change("is quoted, so the shell expands nothing in it; if it should, edit setup")
    return words
