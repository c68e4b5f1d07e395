"""Merges the kubeconfig files, and finds the cluster, the user and the namespace to use."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import ValidationError

from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.entries import Cluster, Context, Entry, User

E = TypeVar("E", bound=Entry)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PROBLEMS = {
    "missing": "is missing",
    "string_type": "must be text; put it in quotes",
    "tuple_type": "must be a list",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "bool_parsing": "must be true or false",
}


@dataclass(frozen=True)
class Access:
    cluster: Cluster
    user: User
    user_source: tuple[Path, str] | None = None
    """The file that has the user, and the user's name in it."""


@dataclass(frozen=True)
class Choice:
    """Where to look for a cluster. It holds no secret, so it can be kept and pickled."""

    paths: tuple[Path, ...]
    required: bool
    """Whether the files were given as an argument, so that one of them must exist."""
    context: str | None
    namespace: str | None = None
    """Known once it is pinned."""
    found_none: bool = False
    """It was pinned while there was no cluster to choose, so its namespace belongs to none."""

    @classmethod
    def of(cls, kubeconfig: str | None, context: str | None) -> Self:
        paths = (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        # Path.expanduser() raises for a user who has no home, as in many containers.
        absolute = (Path(os.path.expanduser(path)).absolute() for path in paths if path)  # noqa: PTH111
        return cls(tuple(dict.fromkeys(absolute)), bool(kubeconfig), context or None)

    def pinned(self) -> Self:
        """With today's context and its namespace, so that a later `kubectl config use-context` cannot part them."""
        if self.namespace is None:
            # A broken file is reported by `load`. An offline command must work in spite of it.
            with suppress(AccessError):
                name, context = self._merge().context(self.context)
                namespace = context.namespace or _pod_namespace() or "default"
                if name:
                    return replace(self, context=name, namespace=namespace)
                if _pod_server():
                    return replace(self, paths=(), required=False, namespace=namespace)
            return replace(self, namespace="default", found_none=True)
        return self

    def load(self) -> Access:
        access = self._access()
        if self.found_none:
            raise AccessError("the kubeconfig gave no cluster when this client was made; make a new one")
        return access

    def _access(self) -> Access:
        merged = self._merge()
        name, context = merged.context(self.context)
        if context.cluster:
            cluster = merged.entry("cluster", context.cluster, Cluster)
            if source := merged.entries.get(("user", context.user)):
                return Access(cluster, merged.entry("user", context.user, User), (source[0], context.user))
            return Access(cluster, User.model_validate({}))
        if server := _pod_server():
            own = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
            token = {"tokenFile": str(SERVICE_ACCOUNT / "token")}
            return Access(Cluster.model_validate(own), User.model_validate(token))
        if name:
            raise _unusable(merged.entries["context", name][0], f"context {name!r} names no cluster")
        if merged.names("context"):
            raise AccessError(f"no cluster is configured (there is no current-context); {merged.choices('context')}")
        raise AccessError(f"no cluster is configured (no context in {merged.where}); set KUBECONFIG")

    def _merge(self) -> "_Merged":
        merged = _Merged(os.pathsep.join(map(str, self.paths)))
        found = [(path, document) for path in self.paths if (document := read_file(path)) is not None]
        if self.required and not found:
            raise _unusable(merged.where, "no such file")
        for path, document in found:
            merged.add(path, document)
        return merged


@dataclass
class _Merged:
    """The first file to set the current context wins, and so does the first to have an entry of some name, whole."""

    where: str
    current: str = ""
    entries: dict[tuple[str, str], tuple[Path, object]] = field(default_factory=dict)

    def add(self, path: Path, document: dict[str, Any]) -> None:
        if not isinstance(current := document.get("current-context"), str | None):
            raise _unusable(path, f"current-context {_PROBLEMS['string_type']}")
        self.current = self.current or current or ""
        for kind in ("context", "cluster", "user"):
            items, seen = document.get(f"{kind}s") or [], set()
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise _unusable(path, f"{kind}s must be a list of entries, each with `name` and `{kind}`")
            for index, item in enumerate(items):
                if not isinstance(name := item.get("name", ""), str):
                    raise _unusable(path, f"{kind}s[{index}].name {_PROBLEMS['string_type']}")
                if name in seen:
                    raise _unusable(path, f"two {kind}s are named {name!r}; remove or rename one")
                seen.add(name)
                self.entries.setdefault((kind, name), (path, item.get(kind) or {}))

    def context(self, given: str | None) -> tuple[str, Context]:
        name = given or self.current
        return name, self.entry("context", name, Context) if name else Context()

    def entry(self, kind: str, name: str, model: type[E]) -> E:
        if (kind, name) not in self.entries:
            raise _unusable(self.where, f"no {kind} is named {name!r}; {self.choices(kind)}")
        path, fields = self.entries[kind, name]
        try:
            return model.model_validate(fields, context=path.parent)
        except ValidationError as error:
            # Without the value, which may be a secret.
            first = error.errors()[0]
            problem = _PROBLEMS.get(first["type"]) or first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            where = ".".join(map(str, first["loc"]))
            raise _unusable(path, f"{kind} {name!r}: {f'{where} {problem}'.strip()}") from None

    def names(self, kind: str) -> list[str]:
        return [name for each, name in self.entries if each == kind]

    def choices(self, kind: str) -> str:
        names = self.names(kind)
        return f"choose from {', '.join(map(repr, names))}" if names else f"it has no {kind}s"


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    """To kubectl a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)
# A pipe, as in `--kubeconfig <(...)`, can be read only once.
_read_pipe = cache(Path.read_bytes)


def read_file(path: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        data = _read_pipe(path) if path.is_fifo() else path.read_bytes()
        try:
            document = json.loads(data)
        except ValueError:
            # Like kubectl, it ignores any document after the first.
            document = next(yaml.load_all(data, _Loader), None)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unusable(path, str(error.strerror)) from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        raise _unusable(path, f"{line} is not YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise _unusable(path, "it is not YAML in UTF-8") from None
    if document is not None and not (isinstance(document, dict) and document.get("kind") in (None, "", "Config")):
        raise _unusable(path, "it is not a kubeconfig, which has clusters, users and contexts")
    return document or {}


def _unusable(where: object, problem: str) -> AccessError:
    return AccessError(f"the kubeconfig cannot be used ({where}: {problem})")


def _pod_server() -> str | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if host and port and os.access(SERVICE_ACCOUNT / "token", os.F_OK):
        return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return None


def _pod_namespace() -> str | None:
    with suppress(OSError):
        if _pod_server():
            return os.environ.get("POD_NAMESPACE") or (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return None
