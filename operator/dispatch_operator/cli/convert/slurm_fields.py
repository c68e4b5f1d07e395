"""Turns each of sbatch's options into a field of the job, an entry in `slurm.options`, or a note."""

import math
import re
from bisect import bisect_left

from dispatch_operator.api import sbatch
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.cli.convert.directives import Options
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Target

DEFAULT_BACKEND = "slurm"
_LAYOUT = ("ntasks", "ntasks-per-node", "ntasks-per-core", "ntasks-per-socket", "ntasks-per-gpu", "ntasks-per-tres")
_TOPOLOGY = ("sockets-per-node", "cores-per-socket", "threads-per-core")
_MAX_HOSTS = 100_000
_MEMORY_UNITS = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": MEBIBYTE}
_DROPPED = {
    "output error open-mode": "output goes to the backend's directory; read it with kubectl dispatch logs",
    "parsable quiet verbose ignore-pbs": "only changes how the sbatch command itself works",
    "help usage version wrap": "sbatch too ignores it in a script",
    "wait": "use kubectl dispatch watch",
    "comment": "the operator finds its jobs by their comment",
    "priority": "the operator holds a job through its priority; use slurm.qos, or --nice in slurm.options",
    "clusters": "the backend decides the cluster; name it with --backend",
    "get-user-env": "a job with setup gets a login shell's environment",
    "no-kill": "a job that loses a node ends with node-lost",
    "requeue no-requeue": "the rules in policy decide when a job runs again",
}
_NO_EQUIVALENT = {
    "input": "a job has no standard input; redirect it in the script, with exec <FILE",
    "export-file": "convert reads no other file; set the variables with --export",
    "nodefile": "convert reads no other file; name the nodes with --nodelist",
    "uid gid": "a job runs as its backend's user and group; remove it",
    "array": "a task cannot be a job array; list each element as a task",
}


def carry(options: Options, target: Target) -> None:
    """Takes all the options that are left. One that the backend would refuse is kept, so the manifest is refused."""
    slurm = target.section("slurm")
    slurm |= {key: options[key].text() for key in ("account", "qos") if options[key]}
    target.job["queue"] = options["partition"].text() or target.job.get("queue")
    if (folder := options["chdir"].text()).startswith("/"):
        target.job["workingDir"] = folder
    elif folder:
        options["chdir"].drop("is relative to where sbatch ran; set workingDir to the absolute path")
    for name in ("hold", "test-only"):
        target.plan_only |= bool(options[name].take())
        options[name].change("becomes planOnly")
    if options["signal"]:
        options["signal"].change(
            "a script that ends on this warning ends with the cause time-limit, even if it exits 0; "
            "to resume it, add {causes: [time-limit], action: resubmit, budget: 10} to policy.rules. "
            'One that goes on to finish says so with rm -f "$DISPATCH_UNFINISHED"'
        )
    _leave_out(options)
    _carry_time(options["time"], target)
    _carry_nodes(options, target)
    _carry_cores(options, target)
    _carry_memory(options["mem"], target)
    _carry_gpus(options, target)
    _carry_export(options["export"], target)
    for name, option in options.unread().items():
        if name not in sbatch.ARGUMENTS:
            option.change(
                "is not an option of sbatch itself; if a plugin adds it, the backend needs it in extraOptions"
            )
        elif not option:
            option.change("is empty, and so is left out")
            continue
        _add_options(target, *options.arguments(name))


def _add_options(target: Target, *arguments: str) -> None:
    target.section("slurm").setdefault("options", []).extend(arguments)


def _leave_out(options: Options) -> None:
    if options["input"].value in ("/dev/null", "none"):
        options["input"].take()
    for table, note in ((_DROPPED, Field.drop), (_NO_EQUIVALENT, Field.block)):
        for names, why in table.items():
            for name in names.split():
                if options[name] and not options[name].used:
                    note(options[name], why)
    if (dependency := options["dependency"]) and "singleton" in dependency.value:
        others = [part for part in dependency.value.split(",") if "singleton" not in part]
        dependency.drop("singleton goes by the job's name, which the operator sets; use after")
        dependency.value, dependency.used = ",".join(others), not others


def _carry_time(option: Field, target: Target) -> None:
    if (text := option.take()) is None:
        return
    if not (seconds := _seconds(option, text)):
        option.drop("a job cannot ask for no limit, so the backend's or the partition's default applies")
        return
    target.limit_time(option, math.ceil(seconds / 60) * 60)
    if seconds % 60:
        option.change(f"is rounded up to {target.job['timeLimit']}, as sbatch counts whole minutes")


def _seconds(option: Field, text: str) -> int:
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    if not re.fullmatch(r"[0-9]{1,9}-|(?:[0-9]{1,9}-)?[0-9]{1,9}(?::[0-9]{1,9}){0,2}", text):
        raise option.error("must be a time as sbatch takes it, such as 30, 2:00:00 or 1-12")
    parts = [int(part) for part in re.findall("[0-9]+", text)]
    units = (86400, 3600, 60, 1) if "-" in text else (3600, 60, 1) if len(parts) == 3 else (60, 1)
    return sum(part * unit for part, unit in zip(parts, units, strict=False))


def _carry_nodes(options: Options, target: Target) -> None:
    """A job has one size. It gets the fewest nodes that sbatch could have given it."""
    nodes, tasks, each = options["nodes"], options.number("ntasks"), options.number("ntasks-per-node")
    gpus, gpus_each = (_gpu_count(options[name]) for name in ("gpus", "gpus-per-node"))
    listed = _host_count(options["nodelist"])
    needed = max(math.ceil(tasks / each) if each else 0, math.ceil(gpus / gpus_each) if gpus_each else 0)
    if nodes.take() is not None:
        sizes = _sizes(nodes)
        least = max(needed, listed)
        count = min((span[bisect_left(span, least)] for span in sizes if span[-1] >= least), default=sizes[-1][-1])
        if sum(map(len, sizes)) > 1:
            nodes.change(f"a job has one size, so it gets the least, {count}")
    elif not (count := max(needed, listed)):
        for name in [name for name, asked in (("ntasks", tasks), ("gpus", gpus)) if asked > 1]:
            options[name].change("Slurm no longer chooses the number of nodes; it is 1 unless you set nodes")
        return
    if 0 < tasks < count:
        options["ntasks"].change(f"leaves nodes with no task, so nodes is {tasks}, as in sbatch")
    target.job["nodes"] = count = min(count, tasks or count)
    if listed > count:
        options["nodelist"].change(f"names {listed} nodes for a job of {count}, which older releases of Slurm refuse")


def _sizes(option: Field) -> list[range]:
    """Lists and steps, as in 2,4,8 and 2-8:2, need Slurm 23.02."""
    spans = []
    for part in option.text().upper().removeprefix("+").split(","):
        if found := re.fullmatch(r"([0-9]{1,9}K?)(?:-([0-9]{1,9}K?)(?::([1-9][0-9]{0,8}))?)?", part):
            least, most = (int(n.rstrip("K")) * (1024 if "K" in n else 1) for n in (found[1], found[2] or found[1]))
            spans.append(range(max(least, 1), most + 1, int(found[3] or 1)))
        if not (found and spans[-1]):
            raise option.error("must be a whole number from 1 up, or a rising range such as 2-4")
    return spans


def _gpu_count(option: Field) -> int:
    return sum(map(int, re.findall(r"(?:^|[:,])([0-9]{1,9})(?=,|$)", option.value or "")))


def _host_count(option: Field) -> int:
    """How many nodes a list such as `a,b[1-3,7]` names."""
    if "/" in (text := option.value or ""):
        option.block(_NO_EQUIVALENT["nodefile"])

    def size(brackets: str) -> int:
        spans = re.findall("([0-9]+)(?:-([0-9]+))?", brackets)
        return sum(max(int(last or first) - int(first), 0) + 1 for first, last in spans) or 1

    patterns = re.findall(r"(?:\[[^][]*\]|[^][,\s])+", text)
    # The names are counted before they are listed, as a short pattern can stand for billions.
    sizes = (math.prod(map(size, re.findall(r"\[[^][]*\]", pattern))) for pattern in patterns)
    if re.search("[0-9]{19}", text) or sum(sizes) > _MAX_HOSTS:
        raise option.error(f"must name at most {_MAX_HOSTS:,} nodes")
    return len(set(sbatch.expand_hostlist(",".join(patterns))))


def _implies_tasks(options: Options, target: Target) -> bool:
    """Whether Slurm works out the number of tasks from other options, in a script that gives none."""

    def several(*names: str) -> bool:
        return any(options[name].value not in (None, "1") for name in names)

    ranged = options["nodes"] and sum(map(len, _sizes(options["nodes"]))) > 1
    return (
        several("mincpus")
        or (not ranged and several("extra-node-info", *(_TOPOLOGY if "nodes" in target.job else ())))
        or (options["distribution"].value or "").startswith("arbitrary")
        or bool(options["gpus-per-task"] and (options["gpus"] or options["gpus-per-node"] or options["gres"]))
    )


def _carry_cores(options: Options, target: Target) -> None:
    """The backend asks for one task on each node, with `resources.cpu` cores, unless `slurm.options` has a layout.

    With a layout, of which --cpus-per-task is one, it passes `resources.cpu` as --mincpus.
    """
    per_task, per_node = options.number("cpus-per-task"), options.number("mincpus")
    options["mincpus"].take()
    layout = any(options.number(name) for name in _LAYOUT) or bool(options["cpus-per-gpu"])
    implied = _implies_tasks(options, target)
    if not (layout or per_task) and implied:
        # This is Slurm's default, but as a layout it keeps the backend from asking for one task on each node.
        _add_options(target, "--cpus-per-task=1")
    elif not (layout or per_task) and options["exclusive"]:
        options["exclusive"].change(
            "the job asks for one task on each node, so mpirun with no -n no longer starts one on each core; "
            "add --ntasks-per-node to slurm.options if it should"
        )
    elif per_task and not (layout or implied or options["exclusive"]):
        options["cpus-per-task"].take()
        per_node = per_task
    if per_node:
        target.section("resources")["cpu"] = per_node


def _carry_memory(option: Field, target: Target) -> None:
    if (text := option.take()) is None:
        return
    if not (found := re.fullmatch(r"\+?([0-9]{1,12})(?:([KMGT])B?)?", text.upper())):
        raise option.error("must be a whole number, and perhaps K, M, G or T")
    if size := math.ceil(int(found[1]) * _MEMORY_UNITS[found[2] or ""]):
        target.section("resources")["memory"] = f"{size}Mi" if size % 1024 else f"{size // 1024}Gi"
    else:
        _add_options(target, "--mem-per-cpu=0")
        option.change("becomes --mem-per-cpu=0, which also asks for all of a node's memory")


def _carry_gpus(options: Options, target: Target) -> None:
    """Any other way to ask for GPUs, such as by type, stays an option."""
    asked = [name for name in options.unread() if name == "gres" or name.startswith("gpus")]
    plain = {"gres": "gpu:([0-9]{1,9})", "gpus-per-node": "([0-9]{1,9})"}
    if len(asked) == 1 and asked[0] in plain and (found := re.fullmatch(plain[asked[0]], options[asked[0]].value)):
        target.section("resources")["gpus"] = int(found[1])
        options[asked[0]].take()


def _carry_export(option: Field, target: Target) -> None:
    # A comma within quotes does not end an entry. sbatch removes those quotes only if they surround the whole entry.
    for entry in re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", option.text()):
        name, equals, value = (entry[1:-1] if entry[0] == entry[-1] in "'\"" else entry).partition("=")
        if equals:
            target.section("env")[name] = value
            if "$" in value:
                option.change(
                    f"the $ in {name} stays as it is written, since sbatch too expands nothing in a directive"
                )
        elif name.upper() not in ("ALL", "NONE", "NIL"):
            option.drop(f"the value of {name} is not in the file; add it to env")
