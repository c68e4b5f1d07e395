"""Parses `#SBATCH` lines, and turns each option into a field of the job or an entry in `slurm.options`."""

import math
import re
import shlex
from collections.abc import Iterable, Iterator

from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.cli.convert import refusals
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Target

PREFIX = "#SBATCH"
DEFAULT_BACKEND = "slurm"
_WITH_VALUE = (
    "A account,a array,b begin,B extra-node-info,C constraint,c cpus-per-task,D chdir,d dependency,e error,F nodefile,"
    "G gpus,i input,J job-name,L licenses,M clusters,m distribution,N nodes,n ntasks,o output,p partition,q qos,"
    "S core-spec,t time,w nodelist,x exclude"
)
_FLAGS = "H hold,k no-kill,O overcommit,Q quiet,s oversubscribe,v verbose,W wait"
_SHORT = dict(pair.split() for pair in f"{_WITH_VALUE},{_FLAGS}".split(","))
_LAYOUT = ("ntasks", "ntasks-per-node", "ntasks-per-core", "ntasks-per-socket", "ntasks-per-gpu")
_MEMORY_UNITS = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": MEBIBYTE}
# The seconds in each part of a --time. The key is whether it has days, and how many parts follow them.
_TIME_UNITS = {
    (False, 1): (60,),
    (False, 2): (60, 1),
    (False, 3): (3600, 60, 1),
    (True, 1): (3600,),
    (True, 2): (3600, 60),
    (True, 3): (3600, 60, 1),
}


class Options:
    """Each option by its long name. A flag's value is True."""

    def __init__(self, lines: Iterable[Field]) -> None:
        self._found: dict[str, Field] = {}
        for line in lines:
            for name, value in _options(line):
                if (earlier := self._found.get(name)) and earlier.value != value:
                    earlier.drop("is given again, and sbatch too takes the last")
                self._found[name] = Field(value, f"{line.path}, --{name}", line.notes)

    def __getitem__(self, name: str) -> Field:
        return self._found.get(name, Field(None))

    def value(self, name: str) -> str:
        if self[name].value is True:
            raise self[name].error("needs a value")
        return self[name].text()

    def number(self, name: str) -> int:
        if not re.fullmatch("[0-9]{0,9}", text := self.value(name)):
            raise self[name].error("must be a whole number")
        return int(text or 0)

    def unread(self) -> dict[str, Field]:
        return {name: option for name, option in self._found.items() if not option.used}


def _options(line: Field) -> Iterator[tuple[str, str | bool]]:
    try:
        words = shlex.split(line.text().removeprefix(PREFIX), comments=True)[::-1]
    except ValueError as error:
        raise line.error(str(error).lower()) from None
    while words:
        word = words.pop()
        if word in ("hetjob", "packjob"):
            line.block("all of a job's nodes are alike, so it cannot be heterogeneous")
            continue
        if word.startswith("--") and word[2:3].isalpha():
            name, equals, value = word[2:].partition("=")
        elif word.startswith("-") and word[1:2] in _SHORT:
            name, equals, value = _SHORT[word[1]], "", word[2:]
        else:
            raise line.error(f"{word[:80]!r} is not an option of sbatch; write --name=value, with no space around =")
        if not (equals or value) and words and not words[-1].startswith("-"):
            value = words.pop()
        yield name, value if equals or value else True


def carry(options: Options, target: Target) -> None:
    """Takes all the options that are left."""
    slurm = target.section("slurm")
    slurm |= {key: options.value(key) for key in ("account", "qos") if options[key]}
    target.job["queue"] = options.value("partition") or target.job.get("queue")
    if (folder := options.value("chdir")).startswith("/"):
        target.job["workingDir"] = folder
    elif folder:
        options["chdir"].drop("is relative to where sbatch ran; set workingDir to the absolute path")
    target.plan_only |= bool(options["hold"].take())
    options["hold"].change("becomes planOnly")
    for name in ("output", "error", "open-mode"):
        options[name].drop("output goes to the backend's directory; read it with kubectl dispatch logs")
    if "singleton" in str(options["dependency"].value):
        options["dependency"].drop("singleton goes by the job's name, which the operator sets; use after")
    if options["signal"]:
        options["signal"].change(
            "a script that ends on this warning ends with the cause time-limit, even if it exits 0; "
            "to resume it, add {causes: [time-limit], action: resubmit, budget: 10} to policy.rules"
        )
    _carry_time(options, target)
    _carry_nodes(options, target)
    _carry_resources(options, target)
    _carry_export(options, target)
    for name, option in options.unread().items():
        written = f"--{name}" if option.take() is True else f"--{name}={option.value}"
        if why := refusals.option_refusal(target, written):
            option.drop(why)
        else:
            slurm.setdefault("options", []).append(written)


def _carry_time(options: Options, target: Target) -> None:
    if not (text := options.value("time")):
        return
    seconds = 0
    if found := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text):
        parts = [int(part) for part in found[2].split(":")]
        units = _TIME_UNITS[bool(found[1]), len(parts)]
        seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=True))
    elif text.upper() not in ("UNLIMITED", "INFINITE", "-1"):
        raise options["time"].error("must be a time as sbatch takes it, such as 30, 2:00:00 or 1-12")
    if seconds:
        target.limit_time(options["time"], seconds)
    else:
        options["time"].drop("a job cannot ask for no limit, so the backend's or the partition's default applies")


def _carry_nodes(options: Options, target: Target) -> None:
    nodes, tasks = options["nodes"], options["ntasks"]
    if nodes:
        if not (found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", options.value("nodes"))):
            raise nodes.error("must be a whole number, or a range such as 2-4")
        target.job["nodes"] = int(found[1])
        if found[2] not in (None, found[1]):
            nodes.change(f"a job has one size, so it gets the least, {found[1]}")
    elif "nodes" not in target.job and tasks:
        count, each = options.number("ntasks"), options.number("ntasks-per-node")
        # Marked as unused again, so that both still go to `slurm.options`.
        tasks.used = options["ntasks-per-node"].used = False
        if each:
            target.job["nodes"] = math.ceil(count / each)
        elif count > 1:
            tasks.change("Slurm no longer chooses the number of nodes; it is 1 unless you set nodes")


def _carry_resources(options: Options, target: Target) -> None:
    resources = target.section("resources")
    own_layout = "options" in target.section("slurm") or any(options[name] for name in (*_LAYOUT, "cpus-per-gpu"))
    if options[cores := "mincpus" if own_layout or not options["cpus-per-task"] else "cpus-per-task"]:
        resources["cpu"] = options.number(cores)
    if memory := options.value("mem"):
        if not (found := re.fullmatch(r"([0-9]{1,12})([KMGT]?)B?", memory.upper())):
            raise options["mem"].error("must be a whole number, and perhaps K, M, G or T")
        if size := math.ceil(int(found[1]) * _MEMORY_UNITS[found[2]]):
            resources["memory"] = f"{size}Mi" if size % 1024 else f"{size // 1024}Gi"
        else:
            options["mem"].drop("a job cannot ask for all of a node's memory; set resources.memory")
    # Any other way to ask for GPUs, such as by type, stays an option.
    asked = [name for name in options.unread() if name == "gres" or name.startswith("gpus")]
    plain = {"gres": "gpu:([0-9]{1,9})", "gpus-per-node": "([0-9]{1,9})"}
    if len(asked) == 1 and asked[0] in plain and (found := re.fullmatch(plain[asked[0]], str(options[asked[0]].value))):
        resources["gpus"] = int(found[1])
        options[asked[0]].take()


def _carry_export(options: Options, target: Target) -> None:
    for entry in filter(None, options.value("export").split(",")):
        name, equals, value = entry.partition("=")
        if equals:
            target.section("env")[name] = value
        elif name.upper() not in ("ALL", "NONE", "NIL"):
            options["export"].drop(f"the value of {name} is not in the file; add it to env")
