"""sbatch's options, and the ways to write them and lists of nodes. `convert` and the Slurm adapter both use this.

The table follows Slurm's src/common/slurm_opt.c, from release 22.05 to 26.05.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Literal

Argument = Literal["none", "required", "optional"]

_IN_22_05: dict[Argument, str] = {
    "required": (
        "account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment constraint container "
        "context core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency "
        "distribution error exclude export export-file extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node "
        "gpus-per-socket gpus-per-task gres gres-flags hint input job-name kill-on-invalid-dep licenses mail-type "
        "mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks "
        "ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output partition "
        "power prefer priority profile qos reservation signal sockets-per-node switches thread-spec threads-per-core "
        "time time-min tmp uid wait-all-nodes wckey wrap"
    ),
    # --requeue takes a value only in later releases.
    "optional": "exclusive get-user-env nice no-kill propagate requeue",
    "none": (
        "contiguous help hold ignore-pbs no-requeue overcommit oversubscribe parsable quiet reboot spread-job "
        "test-only usage use-min-nodes verbose version wait"
    ),
}
_ADDED_LATER: dict[Argument, str] = {
    "required": "autocomplete container-id container-type extra mem-update resources segment tres-bind tres-per-task",
    "optional": "oom-kill-step resv-ports",
    "none": "consolidate-segments external spread-segments stepmgr",
}
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}
_LETTERS = (
    "A account,a array,B extra-node-info,b begin,C constraint,c cpus-per-task,D chdir,d dependency,e error,F nodefile,"
    "G gpus,H hold,h help,i input,J job-name,k no-kill,L licenses,M clusters,m distribution,N nodes,n ntasks,"
    "O overcommit,o output,p partition,Q quiet,q qos,S core-spec,s oversubscribe,t time,V version,v verbose,W wait,"
    "w nodelist,x exclude"
)

ARGUMENTS = {
    name: argument for table in (_IN_22_05, _ADDED_LATER) for argument, names in table.items() for name in names.split()
}
"""Each option by its full name, and whether it takes a value."""
SHORT = dict(pair.split() for pair in _LETTERS.split(","))
_OLDEST_NAMES = sorted([*" ".join(_IN_22_05.values()).split(), *_ALIASES])


class OptionError(ValueError):
    """sbatch would refuse the word."""


def full_name(written: str) -> str:
    """The option that a name, alias or unique prefix stands for. Any other name is returned: a plugin may add it."""
    found = _candidates(written)
    return _ALIASES.get(found[0], found[0]) if len(found) == 1 else written


def _candidates(written: str) -> list[str]:
    if written in ARGUMENTS or written in _ALIASES:
        return [written]
    # A later option can make a prefix ambiguous, but cannot give it another meaning.
    oldest = [name for name in _OLDEST_NAMES if name.startswith(written)]
    return oldest or [name for name in ARGUMENTS if name.startswith(written)]


def read(word: str) -> Iterator[tuple[str, str | None]]:
    """The full name of each option in a word such as `--time=5` or `-sN2`, and its value if that is in the word too."""
    if word.startswith("--") and word[2:3].isalpha():
        written, equals, value = word[2:].partition("=")
        if len(found := _candidates(written)) > 1:
            raise OptionError(f"--{written} is ambiguous; write one of --{', --'.join(found)}")
        if equals and ARGUMENTS.get(full_name(written)) == "none":
            raise OptionError(f"--{full_name(written)} takes no value; write it without =")
        yield full_name(written), value if equals else None
        return
    if not word.startswith("-") or word[1:2] not in SHORT:
        raise OptionError(f"{word[:80]!a} is not an option of sbatch; write --name=value, with no space around =")
    for end, letter in enumerate(word[1:], 2):
        if letter not in SHORT:
            raise OptionError(f"sbatch has no option -{letter}, in {word[:80]!a}; write --name=value, with two dashes")
        if ARGUMENTS[SHORT[letter]] != "none":
            yield SHORT[letter], word[end:] or None
            return
        yield SHORT[letter], None


def expand_hostlist(hostlist: str) -> tuple[str, ...]:
    """Expands `gpu[01-03,7],cpu1`."""
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = (_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces))
        names += ("".join(parts) for parts in itertools.product(*choices))
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    bounds = re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges)
    return [str(n).zfill(len(low)) for low, high in bounds for n in range(int(low), int(high or low) + 1)]
