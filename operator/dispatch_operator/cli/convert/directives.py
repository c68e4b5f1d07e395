"""Reads `#SBATCH` lines as sbatch does in src/sbatch/opt.c: which lines count, their words, and which option wins."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from dispatch_operator.api import sbatch
from dispatch_operator.cli.convert.fields import Field

_DIRECTIVE = re.compile("#SBATCH|#SLURM")
_LOOKS_LIKE_DIRECTIVE = re.compile(r"\s*#[\s!#]*SBATCH\s*-", re.IGNORECASE)
_NEXT_COMPONENT = re.compile(r"\s*(hetjob|packjob)(\s|$)", re.IGNORECASE)
# Unlike in a shell, a backslash also escapes within single quotes, and # starts a comment even within a word.
_QUOTED = r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\""""
_WORD = re.compile(rf"""\s*((?:\\.?|{_QUOTED}|[^\s\\'"#])*)""", re.ASCII)
# Each pair sets one thing, so the later of the two wins.
_OPPOSITES = (("requeue", "no-requeue"), ("exclusive", "oversubscribe"), ("nodelist", "nodefile"))
_EXCLUDE_EACH_OTHER = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("core-spec", "thread-spec"),
    ("bb", "bbf"),
    *(
        (per_gpu, other)
        for per_gpu in ("ntasks-per-gpu", "ntasks-per-tres")
        for other in ("ntasks-per-node", "gpus-per-task", "gpus-per-socket")
    ),
)
# A later value replaces only the parts that it names, so every value is passed on.
_PARTLY_REPLACED = ("cpu-freq", "distribution", "extra-node-info", "kill-on-invalid-dep", "mem-bind", "switches")


def find(lines: Iterable[Field]) -> Iterator[Field]:
    """As in sbatch, directives end at the first command. Later ones are comments."""
    header = True
    for line in lines:
        if _DIRECTIVE.match(line.value) and header:
            yield line
        elif line.value.startswith("#SBATCH"):
            line.change("stays a comment: sbatch too ignores a directive after the first command")
        elif _LOOKS_LIKE_DIRECTIVE.match(line.value):
            line.change("stays a comment: sbatch too reads only a line that starts with #SBATCH")
        header = header and line.value.strip()[:1] in ("", "#")


class Options:
    """Each option by its full name, in the order in which they were last given. A flag's value is True."""

    def __init__(self, lines: Iterable[Field]) -> None:
        self._found: dict[str, Field] = {}
        self._earlier_values: dict[str, list[str]] = {}
        for name, option in _options(deque((word, line) for line in lines for word in _words(line))):
            self._add(name, option)
        for group in _EXCLUDE_EACH_OTHER:
            if len(given := [name for name in group if self[name]]) > 1:
                raise self[given[1]].error(f"sbatch refuses it together with --{given[0]}; keep one of them")

    def _add(self, name: str, option: Field) -> None:
        if option.value == "" and name in ("partition", "mail-type"):
            raise option.error("needs a value")
        for other in (other for pair in _OPPOSITES if name in pair for other in pair if other != name):
            self._found.pop(other, Field(None)).drop(f"is overridden by the later --{name}, as in sbatch")
        if (earlier := self._found.pop(name, None)) and earlier.value != option.value:
            if name == "mail-type":
                option.value = _all_mail_types(earlier.value, option.value)
            elif name in _PARTLY_REPLACED:
                self._earlier_values.setdefault(name, []).append(earlier.value)
            else:
                earlier.drop("is given again, and sbatch too takes the last")
                if name == "signal":
                    option.value = _with_earlier_flags(earlier.value, option.value)
        self._found[name] = option

    def __getitem__(self, name: str) -> Field:
        return self._found.get(name, Field(None))

    def number(self, name: str) -> int:
        """0 if the option is not given. It does not count as used."""
        if (text := self[name].value) is None:
            return 0
        if not re.fullmatch(r"\+?[0-9]{1,9}", text) or not int(text):
            raise self[name].error("must be a whole number from 1 up")
        return int(text)

    def unread(self) -> dict[str, Field]:
        return {name: option for name, option in self._found.items() if not option.used}

    def arguments(self, name: str) -> list[str]:
        """Takes the option, and writes it for sbatch's command line."""
        values = [*self._earlier_values.get(name, ()), self[name].take()]
        return [f"--{name}" if value is True else f"--{name}={value}" for value in values]


def _all_mail_types(*lists: str) -> str:
    """NONE cancels the other types in its own list, but not those of another --mail-type."""
    kinds = [kind for listed in lists if "NONE" not in listed.upper().split(",") for kind in listed.split(",")]
    return ",".join(dict.fromkeys(kinds)) or "NONE"


def _with_earlier_flags(earlier: str, later: str) -> str:
    """A later --signal replaces the signal and the time, but B: and R: stay set."""
    flags = {flag for value in (earlier, later) for flag in value.rpartition(":")[0].upper()}
    return f"{''.join(sorted(flags))}:{later.rpartition(':')[2]}" if flags else later


def _words(line: Field) -> Iterator[str]:
    text = line.text()
    at = prefix.end() if (prefix := _DIRECTIVE.match(text)) else 0
    if _NEXT_COMPONENT.match(text, at):
        line.block("all of a job's nodes are alike, so it cannot be heterogeneous")
        return
    while found := _WORD.match(text, at):
        at = found.end()
        if text[at : at + 1] in ("'", '"'):
            raise line.error("no closing quotation")
        if not (word := re.sub(rf"\\.?|{_QUOTED}", _unquoted, found[1])):
            if found[1] and text[at:].strip():
                line.change("sbatch too ignores the rest of a line after an empty word")
            return
        yield word


def _unquoted(part: re.Match[str]) -> str:
    return re.sub(r"\\(.?)", r"\1", part[0] if part[0].startswith("\\") else part[0][1:-1])


def _options(words: deque[tuple[str, Field]]) -> Iterator[tuple[str, Field]]:
    """sbatch reads the words of all lines as one command line, so a value may be on the line after its option."""
    while words:
        word, line = words.popleft()
        if word == "--" and not words:
            return
        try:
            found = list(sbatch.read(word))
        except sbatch.OptionError as error:
            raise line.error(str(error)) from None
        for name, value in found:
            option = Field(True if value is None else value, f"{line.path}, --{name}", line.notes)
            if value is None and sbatch.ARGUMENTS.get(name) == "required":
                if not words:
                    raise option.error("needs a value")
                option.value = words.popleft()[0]
                if option.value.startswith("--"):
                    option.change(f"has no value, so it takes {option.value} as its value, as in sbatch")
            elif value is None and name not in sbatch.ARGUMENTS and words and not words[0][0].startswith("-"):
                option.value = words.popleft()[0]
            yield name, option
