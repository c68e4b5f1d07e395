"""A backend as one job sees it, and the settings that the job resolves from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dispatch_operator.api.backend import Defaults
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Address, Resolved
from dispatch_operator.api.policy import Signature
from dispatch_operator.core.port import Profile

DEFAULT_GPU_RESOURCE = "nvidia.com/gpu"


@dataclass(frozen=True)
class Site:
    address: Address
    profile: Profile
    defaults: Defaults = field(default_factory=Defaults)
    signatures: Sequence[Signature] = ()

    def resolve(self, spec: JobSpec) -> Resolved:
        resources = self.defaults.resources.model_copy(
            update={name: value for name, value in spec.resources if value is not None}
        )
        if resources.gpus and not resources.gpu_resource:
            resources = resources.model_copy(update={"gpu_resource": DEFAULT_GPU_RESOURCE})
        return Resolved(
            backend=self.address,
            nodes=spec.nodes,
            array=spec.array,
            report=spec.report,
            resources=resources,
            queue=spec.queue or self.defaults.queue,
            time_limit=spec.time_limit or self.defaults.time_limit,
            queue_limit=spec.queue_limit,
            launch_limit=spec.launch_limit,
            node_lost_after=spec.node_lost_after,
            node_silent_after=spec.node_silent_after,
            hang_timeout=spec.hang_timeout,
            max_retries=spec.submit.max_retries,
            first_wait=spec.submit.first_wait,
            factor=spec.submit.factor,
            max_wait=spec.submit.max_wait,
            unresolved_age=spec.unresolved_age,
            cleanup_deadline=spec.cleanup_deadline,
            gang=spec.gang if spec.nodes > 1 else None,
            signatures=list(self.signatures),
        )
