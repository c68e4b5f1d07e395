"""Kubernetes expands `$(NAME)` in a container's command and env, but the operator does not.

So a reference is expanded during the conversion if its value is known, and otherwise by a shell in the pod.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.kube.resources import Document

INDEX = "JOB_COMPLETION_INDEX"
INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_REFERENCE = re.compile(r"(\$\$|\$\([^)]{0,253}\))")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OF_A_SERVICE = re.compile(r"[A-Z0-9_]+_SERVICE_(HOST|PORT[A-Z0-9_]*)")


@dataclass(frozen=True)
class _RuntimeVariable:
    """A variable whose value is known only in the pod."""

    name: str
    certain: bool = True
    """False if it may be unset, as one from `envFrom` may."""


_Parts = Sequence[str | _RuntimeVariable]


class Variables:
    def __init__(self, container: Field, *, injected: Collection[str] = (), indexed: bool = False) -> None:
        """`injected` names the variables that a controller adds after the container's own."""
        self.literal: dict[str, str] = {}
        self.in_pod: dict[str, Document] = {}
        self._exports: dict[str, str] = {}
        self._injected: Collection[str] = ()
        self._has_env_from = isinstance(container.value, dict) and bool(container.value.get("envFrom"))
        self._indexed = indexed
        for entry in container["env"].items():
            self._define(entry)
        self._injected = injected
        if indexed and INDEX not in self.literal | self.in_pod:
            self._exports[INDEX] = '"$DISPATCH_TASK_INDEX"'

    def need_shell(self, words: Sequence[str]) -> bool:
        parts = (part for word in words for part in self._parse(word))
        return bool(self._exports) or any(isinstance(part, _RuntimeVariable) for part in parts)

    def command(self, source: Field, words: Sequence[str]) -> list[str]:
        parsed = [self._parse(word) for word in words]
        at_runtime = list(
            dict.fromkeys(part.name for parts in parsed for part in parts if isinstance(part, _RuntimeVariable))
        )
        if not (at_runtime or self._exports):
            expanded = ["".join(map(str, parts)) for parts in parsed]
            if expanded != list(words):
                source.change("$(NAME) and $$ are expanded here, once; a later edit of env will not reach the command")
            return expanded
        if at_runtime:
            source.change(f"runs through sh, which the image must have, to fill in {', '.join(at_runtime)}")
        exports = [f"export {name}={word}" for name, word in self._exports.items()]
        if not at_runtime:
            return ["sh", "-c", "; ".join([*exports, 'exec "$@"']), "sh", *("".join(map(str, p)) for p in parsed)]
        return ["sh", "-c", "; ".join([*exports, " ".join(["exec", *(_shell(source, p) for p in parsed)])])]

    def _define(self, entry: Field) -> None:
        if not (name := entry["name"].text()):
            raise entry["name"].missing()
        parts, origin = self._parse(entry["value"].text()), entry["valueFrom"].take()
        at_runtime = {part.name for part in parts if isinstance(part, _RuntimeVariable)}
        in_shell = at_runtime & self._exports.keys()
        for place in (self.literal, self.in_pod, self._exports):
            place.pop(name, None)
        if self._indexed and INDEX_KEY in str(origin) and _SHELL_NAME.fullmatch(name):
            self._exports[name] = '"$DISPATCH_TASK_INDEX"'
        elif origin:
            self.in_pod[name] = {"name": name, "valueFrom": origin}
        elif in_shell:
            self._exports[_shell_name(entry, name)] = _shell(entry, parts)
        elif at_runtime or not _SHELL_NAME.fullmatch(name):
            # The kubelet still expands what comes through `pod`.
            value = "".join(f"$({p.name})" if isinstance(p, _RuntimeVariable) else p.replace("$", "$$") for p in parts)
            self.in_pod[name] = {"name": name, "value": value}
        else:
            self.literal[name] = "".join(map(str, parts))

    def _parse(self, text: str) -> _Parts:
        return [self._resolve(piece) if at % 2 else piece for at, piece in enumerate(_REFERENCE.split(text)) if piece]

    def _resolve(self, reference: str) -> str | _RuntimeVariable:
        name = reference[2:-1]
        if reference == "$$":
            return "$"
        if name in self.literal:
            return self.literal[name]
        if name in self.in_pod or name in self._exports or name in self._injected:
            return _RuntimeVariable(name)
        if (self._has_env_from and _SHELL_NAME.fullmatch(name)) or _OF_A_SERVICE.fullmatch(name):
            return _RuntimeVariable(name, certain=False)
        return reference


def _shell(source: Field, parts: _Parts) -> str:
    """One shell word that expands only the `$(NAME)` references. An unset one stays as written, as in Kubernetes."""

    def word(part: str | _RuntimeVariable) -> str:
        if isinstance(part, str):
            return shlex.quote(part)
        name = _shell_name(source, part.name)
        return f'"${{{name}}}"' if part.certain else f'"${{{name}-\\$({name})}}"'

    return "".join(map(word, parts)) or "''"


def _shell_name(source: Field, name: str) -> str:
    if not _SHELL_NAME.fullmatch(name):
        source.block(f"a shell cannot use the variable {name}; name it with letters, digits and underscores")
    return name
