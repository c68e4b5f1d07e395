"""The jobs and batches in a user's files, and what else is needed to plan them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

from dispatch_operator.api.after import BATCH, JOB
from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobSpec, JobTemplate
from dispatch_operator.api.names import SHORT_NAMES
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.backends import adapters, site_for
from dispatch_operator.client.connection import Connection, is_namespace
from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.manifests import top_level
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.core.batch import grouping
from dispatch_operator.core.batch.planner import plan as plan_batch
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.job.inputs import read_spec
from dispatch_operator.core.plan import planner
from dispatch_operator.core.plan.cycles import batch_refusal, cycle_from
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, RAISABLE, Limits
from dispatch_operator.core.plan.site import Site
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import BACKENDS, BATCHES, JOBS, Document

LIMITS_VARIABLE = "DISPATCH_LIMITS"
"""Tells a client the limits that the operator runs with."""
_READERS: dict[Kind, Callable[..., JobSpec | BatchSpec | Refusal]] = {JOB: read_spec, BATCH: read_batch_spec}
# Where each kind is stored, and the field of its status that shows that it has started.
_STORED = {JOB: (JOBS, "submissions"), BATCH: (BATCHES, "startedAt")}


@dataclass(frozen=True)
class Draft:
    """A job or batch that is in a file, and perhaps not yet in the cluster."""

    place: str
    namespace: str
    name: str | None
    spec: JobSpec | BatchSpec | Refusal
    kind: Kind = JOB
    limits: Limits | None = DEFAULT_LIMITS
    """None if the cluster has it, with a submission."""
    manifest: Manifest | None = None

    @classmethod
    def from_manifest(cls, manifest: Manifest, connection: Connection, limits: Limits | None) -> Self:
        name, own = manifest.metadata.get("name"), manifest.metadata.get("namespace")
        namespace = str(own) if is_namespace(own) else connection.namespace
        if connection.given_namespace and namespace != connection.given_namespace:
            given = f"{connection.namespace_option} says {connection.given_namespace}"
            clash = f"its namespace is {namespace}, but {given}; drop one of them"
            raise InvalidArgumentError(f"{manifest.place}: {clash}")
        problem = top_level.first_problem(manifest)
        kind = manifest.document["kind"]
        spec = (
            planner.refusal("Invalid", 1, problem)
            if problem
            else _READERS[kind](manifest.document["spec"], limits, manifest.metadata)
        )
        return cls(manifest.place, namespace, name if isinstance(name, str) else None, spec, kind, limits, manifest)

    @property
    def title(self) -> str:
        return f"{SHORT_NAMES[self.kind]}/{self.name[:253]}" if self.name else f"The job in {self.place}"

    @property
    def backend(self) -> str | None:
        return next(iter(self.backends), None)

    @property
    def backends(self) -> list[str]:
        return template.backends if (template := _template(self.spec)) else []


@dataclass
class PlanInputs:
    """What a plan depends on besides the spec: the DispatchBackends, and which jobs wait for which."""

    backends: dict[str, Document] = field(default_factory=dict)
    prerequisites: dict[tuple[str, Kind, str], Sequence[str]] = field(default_factory=dict)
    """The `after` of each job and batch, by namespace, kind and name."""
    cluster: Cluster | None = None

    @classmethod
    def from_files(cls, drafts: Sequence[Draft], backends: Sequence[Manifest]) -> Self:
        for backend in backends:
            if problem := top_level.first_problem(backend):
                raise InvalidArgumentError(f"{backend.place}: {problem}")
        prerequisites = {(d.namespace, d.kind, d.name): _after(d.spec) for d in drafts if d.name}
        return cls({backend.metadata.get("name", ""): backend.document for backend in backends}, prerequisites)

    @classmethod
    async def from_cluster(cls, drafts: Sequence[Draft], api: Api) -> Self:
        """Reads only what these jobs need, so that it works for users with few permissions."""
        found = cls.from_files(drafts, ())
        found.cluster = Cluster(api, sorted({draft.namespace for draft in drafts}))
        named = {name for draft in drafts for name in draft.backends}
        if named - set(RESERVED_NAMES):
            found.backends = {backend["metadata"]["name"]: backend async for backend in api.list(BACKENDS, None)}
        used = {found.backends[name]["spec"].get("adapter") if name in found.backends else name for name in named}
        for watch in {watch for name in used & adapters().keys() for watch in adapters()[name].planning_watches}:
            await found.cluster.fill(watch)
        for namespace in {draft.namespace for draft in drafts if _after(draft.spec)}:
            await found._add_prerequisites(api, namespace, JOB)
            try:
                await found._add_prerequisites(api, namespace, BATCH)
            except ApiError as error:
                # Someone who uses only jobs may have no right to batches.
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
        return found

    async def _add_prerequisites(self, api: Api, namespace: str, kind: Kind) -> None:
        resource, sign_of_start = _STORED[kind]
        async for stored in api.list(resource, namespace):
            key = namespace, kind, stored["metadata"]["name"]
            if stored.get("status", {}).keys() & {sign_of_start, "outcome"}:
                self.prerequisites[key] = ()
            else:
                self.prerequisites.setdefault(key, _after(_READERS[kind](stored.get("spec"), None)))

    def sites(self, draft: Draft) -> list[Site | Refusal]:
        return [site_for(name, draft.namespace, self.backends, self.cluster) for name in draft.backends]

    def plan(self, draft: Draft) -> Plan | Refusal:
        if isinstance(draft.spec, Refusal):
            return draft.spec
        site, *fallback_sites = self.sites(draft)
        cycle = cycle_from(
            draft.kind, draft.name or "", lambda kind, name: self.prerequisites.get((draft.namespace, kind, name))
        )
        if isinstance(draft.spec, BatchSpec):
            if cycle:
                return batch_refusal(cycle)
            return plan_batch(draft.spec, grouping.group(draft.spec), site, draft.limits, fallback_sites)
        return planner.plan(draft.spec, site, cycle, draft.limits, fallback_sites)


def of_kinds(manifests: Sequence[Manifest], *kinds: str) -> list[Manifest]:
    return [manifest for manifest in manifests if top_level.our_kind(manifest) in kinds]


def jobs_and_batches(manifests: Sequence[Manifest]) -> list[Manifest]:
    """It is an error if there is none."""
    if ours := of_kinds(manifests, *SHORT_NAMES):
        return ours
    kinds = ", ".join(sorted({manifest.document["kind"] for manifest in manifests}))
    instead = f"only {kinds}" if kinds else "which is empty"
    raise InvalidArgumentError(f"there is no DispatchJob or DispatchBatch in the input, {instead}")


async def in_cluster(api: Api, drafts: Sequence[Draft], connection: Connection) -> tuple[list[Draft], PlanInputs]:
    """The drafts as the operator would read them, and what the cluster adds to their plans."""
    inputs = await PlanInputs.from_cluster(drafts, api)
    exempt = {
        index: Draft.from_manifest(draft.manifest, connection, None)
        for index, draft in enumerate(drafts)
        if draft.manifest and await _is_submitted_past_a_limit(draft, inputs, api)
    }
    if not exempt:
        return list(drafts), inputs
    final = [exempt.get(index, draft) for index, draft in enumerate(drafts)]
    return final, await PlanInputs.from_cluster(final, api)


async def _is_submitted_past_a_limit(draft: Draft, inputs: PlanInputs, api: Api) -> bool:
    """The operator's limits never refuse such a job or batch, so `plan` must not either."""
    verdict = inputs.plan(draft)
    if not (draft.name and isinstance(verdict, Refusal) and RAISABLE in verdict.message):
        return False
    resource, sign = _STORED[draft.kind]
    with suppress(ApiError):
        return sign in (await api.get(resource.path(draft.namespace, draft.name)) or {}).get("status", ())
    return False


def _after(spec: JobSpec | BatchSpec | Refusal) -> Sequence[str]:
    return template.after if (template := _template(spec)) else ()


def _template(spec: JobSpec | BatchSpec | Refusal) -> JobTemplate | None:
    if isinstance(spec, Refusal):
        return None
    return spec.template if isinstance(spec, BatchSpec) else spec
