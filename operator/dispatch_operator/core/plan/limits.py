"""The limits that bound what one job or batch costs the operator and the cluster. An administrator can change them."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Protocol, Self, runtime_checkable

from pydantic.alias_generators import to_camel

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import GROUP
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.reading import MAX_LEVELS, nearest
from dispatch_operator.api.units import MEBIBYTE, amount

RAISABLE = "An administrator can raise the limit"
_MOVE_OUT = "move large values to a ConfigMap, a volume or the image"
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_NAMED_LEVELS = 7
_MAX_COMPARED_PARTS = 64
_ORDINARY_TEMPLATE_BYTES = 16 * 1024


@runtime_checkable
class RunsPods(Protocol):
    """A profile whose jobs have a pod for each rank."""

    def sample_pod(self, spec: JobSpec, resolved: Resolved) -> Mapping[str, Any]:
        """A pod like each of the job's, for measuring. The spec is valid."""


@dataclass(frozen=True)
class Limits:
    """A value is a string, a number, a boolean, a list or a mapping, at any level. Sizes are in bytes."""

    job_values: int = 40_000
    batch_values: int = 250_000
    object_size: int = 1400 * 1024
    """Of a job, a batch or one pod. etcd takes 1.5 MiB by default, and the rest is left for status."""
    total_pod_size: int = 100 * MEBIBYTE
    total_pod_entries: int = 200_000
    """The labels, finalizers, gates and containers of all ranks: the parts of a pod that the operator caches."""
    total_pod_values: int = 5_000_000
    """Ranks times the values in `spec.pod`, which is merged for each rank however small the result is."""
    total_template_size: int = 256 * MEBIBYTE
    """What a batch copies into all its jobs. Only what exceeds an ordinary template counts."""

    @classmethod
    def parse(cls, settings: Iterable[str]) -> Self:
        """Each setting is NAME=VALUE. Raises ValueError."""
        names, changed = {to_camel(field.name): field.name for field in fields(cls)}, {}
        for name, _, value in (setting.partition("=") for setting in settings):
            if name not in names:
                raise ValueError(f"there is no limit {name[:80]!r}; {nearest(name, names)}")
            try:
                number = int(amount(value))
            except ValueError:
                number = 0
            if number < 1:
                raise ValueError(f"{name} must be 1 or more, written as in {name}=50000 or {name}=200Mi")
            changed[names[name]] = number
        return cls(**changed)

    def job_problem(self, spec: object, metadata: Mapping[str, Any] | None = None) -> str | None:
        """Takes the spec before it is read, since reading one that is past these limits is itself slow."""
        return _too_many(spec, "spec", self.job_values, "jobValues") or self._size_problem(spec, metadata or {})

    def batch_problem(self, spec: object, metadata: Mapping[str, Any] | None = None) -> str | None:
        template = spec.get("template") if isinstance(spec, dict) else None
        return (
            _too_many(spec, "spec", self.batch_values, "batchValues")
            or _too_many(template, "spec.template", self.job_values, "jobValues")
            or self._size_problem(spec, metadata or {})
        )

    def _size_problem(self, spec: object, metadata: Mapping[str, Any]) -> str | None:
        """Labels and annotations are stored with the spec, and could take the room that status needs."""
        document = {"metadata": {key: metadata.get(key) or {} for key in ("labels", "annotations")}, "spec": spec}
        if (size := stored_size(document)) <= self.object_size:
            return None
        what = f"makes the object take {_bytes(size)} as the API server stores it"
        field = _largest_field(document, "", stored_size)
        return _past(field, what, _bytes(self.object_size), _MOVE_OUT, "objectSize")

    def pod_problem(self, spec: JobSpec, resolved: Resolved, profile: object) -> str | None:
        if not isinstance(profile, RunsPods):
            return None
        pod, ranks = profile.sample_pod(spec, resolved), spec.nodes
        # The checkpoint helpers do not count, so that a job is not refused because they have grown.
        ours = {
            key: text
            for key, text in pod.get("metadata", {}).get("annotations", {}).items()
            if key.startswith(f"{GROUP}/")
        }
        size, fewer_ranks = stored_size(pod) - stored_size(ours), "or use fewer ranks"
        if size > self.object_size:
            what = f"makes a pod take {_bytes(size)}, where each $ of a command or a variable is stored as $$"
            return _past(_largest_in_pod(spec), what, _bytes(self.object_size), _MOVE_OUT, "objectSize")
        if size * ranks > self.total_pod_size:
            what = f"makes the {ranks:,} pods of {_bytes(size)} take {_bytes(size * ranks)} in all"
            fix = f"{_MOVE_OUT}, {fewer_ranks}"
            return _past(_largest_in_pod(spec), what, _bytes(self.total_pod_size), fix, "totalPodSize")
        counts = _cached_entries(pod)
        if (entries := sum(counts.values()) * ranks) > self.total_pod_entries:
            field = f"spec.pod.{max(counts, key=counts.__getitem__)}"
            what = f"gives the {ranks:,} pods {entries:,} labels, finalizers, gates and containers in all"
            return _past(field, what, f"{self.total_pod_entries:,}", f"remove some, {fewer_ranks}", "totalPodEntries")
        if (values := _count_values(spec.pod) * ranks) > self.total_pod_values:
            field = _largest_field(spec.pod, "spec.pod", _count_values)
            what, fix = f"gives the {ranks:,} pods {values:,} values in all", f"remove entries, {fewer_ranks}"
            return _past(field, what, f"{self.total_pod_values:,}", fix, "totalPodValues")
        return None

    def jobs_at_once(self, spec: JobSpec, resolved: Resolved, profile: object) -> tuple[int, str] | None:
        """How many such jobs stay within the limits on pods together, and the limit that they reach first."""
        if not isinstance(profile, RunsPods):
            return None
        pod = profile.sample_pod(spec, resolved)
        pods, name = min(
            (self.total_pod_size // stored_size(pod), "totalPodSize"),
            (self.total_pod_entries // max(1, sum(_cached_entries(pod).values())), "totalPodEntries"),
            (self.total_pod_values // _count_values(spec.pod), "totalPodValues"),
        )
        return max(1, pods // spec.nodes), name

    def copies_problem(self, copied: Mapping[str, object], jobs: int) -> str | None:
        """`copied` is what a batch puts in each of its jobs, under the names of the batch's fields."""
        size = stored_size(copied)
        if (total := (size - _ORDINARY_TEMPLATE_BYTES) * jobs) <= self.total_template_size:
            return None
        what = (
            f"makes the batch copy {_bytes(size)} into each of {jobs:,} jobs, "
            f"which is {_bytes(total)} in all beyond the first {_bytes(_ORDINARY_TEMPLATE_BYTES)} of each"
        )
        field, fix = _largest_field(copied, "spec", stored_size), f"{_MOVE_OUT}, or put more tasks in each group"
        return _past(field, what, _bytes(self.total_template_size), fix, "totalTemplateSize")


DEFAULT_LIMITS = Limits()


def stored_size(value: object) -> int:
    """The bytes of the API server's JSON, which writes each of <, > and & as six characters."""
    text = _to_json(value)
    return len(text.encode(errors="replace")) + 5 * sum(map(text.count, "<>&"))


def size_in_pod(word: str) -> int:
    """The stored size of a word of a pod's command, where each $ is written twice."""
    return stored_size(word) + word.count("$")


def depth_problem(value: object, path: str) -> str | None:
    if len(_values_by_level(value)) <= MAX_LEVELS + 1:
        return None
    parts = value.items() if isinstance(value, dict) else ()
    key = next((key for key, part in parts if len(_values_by_level(part)) > MAX_LEVELS), None)
    field = f"{path}.{key[:80]}" if key else path
    return f"{field}: is nested deeper than the limit of {MAX_LEVELS} levels; remove what is nested by mistake"


def _values_by_level(value: object) -> list[int]:
    """How many values each level has. It stops at the first level that is too deep."""
    counts: list[int] = []
    level = [value]
    while level and len(counts) <= MAX_LEVELS + 1:
        counts.append(len(level))
        containers = (one for one in level if one and isinstance(one, dict | list))
        level = [part for one in containers for part in (one.values() if isinstance(one, dict) else one)]
    return counts


def _count_values(value: object) -> int:
    return sum(_values_by_level(value))


def _cached_entries(pod: Mapping[str, Any]) -> dict[str, int]:
    cached = {"metadata": ("labels", "finalizers"), "spec": ("containers", "initContainers", "schedulingGates")}
    return {f"{part}.{key}": len(pod[part].get(key, ())) for part, keys in cached.items() for key in keys}


def _too_many(value: object, path: str, limit: int, name: str) -> str | None:
    counts = _values_by_level(value)
    if len(counts) > MAX_LEVELS + 1:
        return depth_problem(value, path)
    if sum(counts) <= limit:
        return None
    field = _largest_field(value, path, _count_values)
    what = f"brings {path} to {sum(counts):,} values"
    return _past(field, what, f"{limit:,}", "remove entries, or move them to a ConfigMap or a volume", name)


def _largest_field(value: object, path: str, measure: Callable[[object], int]) -> str:
    """Goes down for as long as one part makes up more than half."""
    size = measure(value)
    for _ in range(_NAMED_LEVELS):
        if not isinstance(value, dict | list) or not 0 < len(value) <= _MAX_COMPARED_PARTS:
            break
        parts: dict[Any, Any] = value if isinstance(value, dict) else dict(enumerate(value))
        sizes = {key: measure(part) for key, part in parts.items()}
        key = max(sizes, key=sizes.__getitem__)
        if sizes[key] * 2 <= size:
            break
        value, size, path = parts[key], sizes[key], path + (f"[{key}]" if isinstance(key, int) else f".{key[:80]}")
    return path.removeprefix(".") or "spec"


def _largest_in_pod(spec: JobSpec) -> str:
    parts = {"command": spec.command, "args": spec.args, "env": spec.env, "setup": spec.setup, "pod": spec.pod}
    name = max(parts, key=lambda name: stored_size(parts[name]))
    return _largest_field(parts[name], f"spec.{name}", stored_size) if name == "pod" else f"spec.{name}"


def _bytes(size: int) -> str:
    if size >= 10 * MEBIBYTE:
        return f"{-(-size // MEBIBYTE):,} MiB"
    return f"{-(-size // 1024):,} KiB"


def _past(field: str, what: str, limit: str, fix: str, name: str) -> str:
    return f"{field}: {what}, past the limit of {limit}; {fix}. {RAISABLE} {name}"
