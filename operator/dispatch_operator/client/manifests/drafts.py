"""The jobs and batches in a user's files, and what else is needed to plan them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import SHORT_NAMES
from dispatch_operator.api.plan import Plan, Refusal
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
from dispatch_operator.core.plan.cycles import cycle_through
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, RAISABLE, Limits
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import BACKENDS, BATCHES, JOBS, Document


@dataclass(frozen=True)
class Draft:
    """A job or batch that is in a file, and perhaps not yet in the cluster."""

    place: str
    namespace: str
    name: str | None
    spec: JobSpec | BatchSpec | Refusal
    kind: str = "DispatchJob"
    limits: Limits | None = DEFAULT_LIMITS
    """None if the cluster has it, with a submission."""
    manifest: Manifest | None = None

    @classmethod
    def from_manifest(cls, manifest: Manifest, connection: Connection, limits: Limits | None) -> Self:
        name, own = manifest.metadata.get("name"), manifest.metadata.get("namespace")
        namespace = str(own) if is_namespace(own) else connection.namespace
        if connection.given_namespace and namespace != connection.given_namespace:
            clash = f"its namespace is {namespace}, but -n says {connection.given_namespace}; drop one of them"
            raise InvalidArgumentError(f"{manifest.place}: {clash}")
        problem = top_level.first_problem(manifest)
        kind = manifest.document["kind"]
        read = read_batch_spec if kind == "DispatchBatch" else read_spec
        spec = (
            planner.refusal("Invalid", 1, problem)
            if problem
            else read(manifest.document["spec"], limits, manifest.metadata)
        )
        return cls(manifest.place, namespace, name if isinstance(name, str) else None, spec, kind, limits, manifest)

    @property
    def title(self) -> str:
        return f"{SHORT_NAMES[self.kind]}/{self.name[:253]}" if self.name else f"The job in {self.place}"

    @property
    def backend(self) -> str | None:
        if isinstance(self.spec, Refusal):
            return None
        return (self.spec.template if isinstance(self.spec, BatchSpec) else self.spec).backend


@dataclass
class PlanInputs:
    """What a plan depends on besides the spec: the DispatchBackends, and which jobs wait for which."""

    backends: dict[str, Document] = field(default_factory=dict)
    prerequisites: dict[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    """Each job's `after`, by namespace and name."""
    cluster: Cluster | None = None

    @classmethod
    def from_files(cls, drafts: Sequence[Draft], backends: Sequence[Manifest]) -> Self:
        for backend in backends:
            if problem := top_level.first_problem(backend):
                raise InvalidArgumentError(f"{backend.place}: {problem}")
        prerequisites = {
            (draft.namespace, draft.name): _after(draft.spec)
            for draft in drafts
            if draft.name and draft.kind == "DispatchJob"
        }
        return cls({backend.metadata.get("name", ""): backend.document for backend in backends}, prerequisites)

    @classmethod
    async def from_cluster(cls, drafts: Sequence[Draft], api: Api) -> Self:
        """Reads only what these jobs need, so that it works for users with few permissions."""
        found = cls.from_files(drafts, ())
        found.cluster = Cluster(api, sorted({draft.namespace for draft in drafts}))
        named = {draft.backend for draft in drafts if draft.backend}
        if named - set(RESERVED_NAMES):
            found.backends = {backend["metadata"]["name"]: backend async for backend in api.list(BACKENDS, None)}
        used = {found.backends[name]["spec"].get("adapter") if name in found.backends else name for name in named}
        for watch in {watch for name in used & adapters().keys() for watch in adapters()[name].planning_watches}:
            await found.cluster.fill(watch)
        for namespace in {draft.namespace for draft in drafts if _after(draft.spec)}:
            async for job in api.list(JOBS, namespace):
                key = namespace, job["metadata"]["name"]
                if job.get("status", {}).keys() & {"submissions", "outcome"}:
                    found.prerequisites[key] = ()
                else:
                    found.prerequisites.setdefault(key, _after(read_spec(job.get("spec"), None)))
        return found

    def plan(self, draft: Draft) -> Plan | Refusal:
        if isinstance(draft.spec, Refusal):
            return draft.spec
        site = site_for(str(draft.backend), draft.namespace, self.backends, self.cluster)
        if isinstance(draft.spec, BatchSpec):
            return plan_batch(draft.spec, grouping.group(draft.spec), site, draft.limits)
        cycle = cycle_through(draft.name or "", lambda name: self.prerequisites.get((draft.namespace, name), ()))
        return planner.plan(draft.spec, site, cycle, draft.limits)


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
    resource, sign = (BATCHES, "startedAt") if draft.kind == "DispatchBatch" else (JOBS, "submissions")
    with suppress(ApiError):
        return sign in (await api.get(resource.path(draft.namespace, draft.name)) or {}).get("status", ())
    return False


def _after(spec: JobSpec | BatchSpec | Refusal) -> Sequence[str]:
    return spec.after if isinstance(spec, JobSpec) else ()
