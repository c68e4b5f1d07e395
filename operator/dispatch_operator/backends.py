"""Finds adapters by name, and gives each job the backend that it names. Nothing else imports an adapter."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from dispatch_operator.api.backend import RESERVED_NAMES, BackendSpec
from dispatch_operator.api.model import Input
from dispatch_operator.api.plan import Address, Refusal
from dispatch_operator.api.reading import UnreadableError, nearest, read
from dispatch_operator.core.plan import reasons
from dispatch_operator.core.plan.planner import refusal
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import Backend, BackendError, JobKey, Profile
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

ENTRY_POINTS = "dispatch_operator.adapters"

Wake = Callable[[JobKey], None]
Settings = TypeVar("Settings", bound=Input)


@dataclass(frozen=True)
class Adapter(Generic[Settings]):
    """What an entry point in the group `dispatch_operator.adapters` names."""

    settings: type[Settings]
    profile: Callable[[Settings, Cluster | None], Profile]
    """Gets no cluster when planning offline."""
    connect: Callable[[Settings, Cluster, Wake], Backend]
    """The backend calls `Wake` whenever one of a job's objects has changed."""
    watches: Sequence[Watch] = ()
    """The caches that its backend reads."""
    planning_watches: Sequence[Watch] = ()
    """The caches that its profile reads. When one changes, unsubmitted jobs are planned again."""


@cache
def adapters() -> Mapping[str, Adapter[Any]]:
    found = {}
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            found[entry.name] = entry.load()
        except Exception as error:  # Someone else's broken package must not stop the jobs on other backends.
            logging.getLogger(__name__).warning("The adapter %s cannot be loaded: %r", entry.name, error)
    return found


def site_of(name: str, spec: BackendSpec, cluster: Cluster | None) -> Site:
    """Raises UnreadableError if the backend's spec names no adapter, has wrong settings or is too large."""
    if (adapter := adapters().get(spec.adapter)) is None:
        raise UnreadableError(f"spec.adapter: {spec.adapter} is not installed; {nearest(spec.adapter, adapters())}")
    if problem := reasons.backend_problem(spec.signatures):
        raise UnreadableError(problem)
    profile = adapter.profile(read(adapter.settings, spec.settings, "spec.settings"), cluster)
    address = Address(name=name, adapter=spec.adapter, settings=spec.settings, outside=profile.outside)
    return Site(address, profile, spec.defaults, spec.signatures)


def site_for(name: str, namespace: str, offered: Mapping[str, Document], cluster: Cluster | None) -> Site | Refusal:
    """The backend as a job in this namespace may use it. `offered` holds the DispatchBackends by name."""
    cluster = cluster.within(namespace) if cluster else None
    if name in RESERVED_NAMES:
        if name not in adapters():
            return refusal("Unsupported", 3, f"spec.backend: the adapter {name} is not installed; use pods")
        return site_of(name, BackendSpec(adapter=name), cluster)
    if name not in offered:
        choices = [*(reserved for reserved in RESERVED_NAMES if reserved in adapters()), *sorted(offered)]
        return refusal("Invalid", 1, f"spec.backend: there is no DispatchBackend {name}; {nearest(name, choices)}")
    try:
        spec = read(BackendSpec, offered[name].get("spec"), "spec")
        site = site_of(name, spec, cluster)
    except UnreadableError as error:
        return refusal("Invalid", 1, f"spec.backend: an administrator must mend DispatchBackend {name}: {error}")
    if namespace not in spec.namespaces:
        fix = "ask an administrator to add it to the backend's spec.namespaces"
        return refusal("Invalid", 1, f"spec.backend: {name} is not open to the namespace {namespace}; {fix}")
    return site


def unknown_setting(address: Address) -> str | None:
    """What the installed adapter does not understand in a job's recorded settings."""
    try:
        if address.settings and (adapter := adapters().get(address.adapter)):
            read(adapter.settings, address.settings, "status.plan.resolved.backend.settings")
    except UnreadableError as error:
        return str(error)
    return None


class Connections:
    """One backend for each adapter and settings, shared by all the jobs that recorded them."""

    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._cluster = cluster
        self._wake = wake
        self._backends: dict[tuple[str, str], Backend] = {}
        # These retain objects of jobs that may be gone, so they are needed even if no job names them.
        for name in RESERVED_NAMES:
            if name in adapters():
                self.connect(Address(name=name, adapter=name))

    def connect(self, address: Address) -> Backend:
        key = address.adapter, json.dumps(address.settings, sort_keys=True)
        if key not in self._backends:
            if (adapter := adapters().get(address.adapter)) is None:
                raise BackendError(f"the adapter {address.adapter} is not installed in the operator")
            try:
                # A later release may have added settings. The job must stay within reach, if only to cancel it.
                settings = read(adapter.settings, address.settings, "settings", ignore_unknown=True)
            except UnreadableError as error:
                raise BackendError(f"the backend's recorded settings cannot be read: {error}") from None
            self._backends[key] = adapter.connect(settings, self._cluster, self._wake)
        return self._backends[key]

    def connected(self) -> Sequence[Backend]:
        return list(self._backends.values())
