"""What `spec.fallbacks` means: the spec at each, what a move could not take along, and how the plan says so."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from dispatch_operator.api.job import Fallback, JobSpec
from dispatch_operator.api.plan import Address, Plan, PlannedFallback
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.vocabulary import Capability
from dispatch_operator.core.plan.limits import stored_size
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import LeavesFields

MAX_PLAN_BYTES = 16 * 1024
"""Status has to stay under 64 KiB."""
_NEEDS: dict[str, Capability] = {"queue": "Queue", "priority": "Priority", "gang": "Gang"}


def left_behind(spec: JobSpec, fallback: Fallback, origin: Address, site: Site) -> list[str]:
    """The fields of the spec that the fallback's backend cannot read, as a manifest names them."""
    profile = site.profile
    # Kueue itself admits all ranks together, and a fallback has no way to remove gang.
    unread = {"gang"} if fallback.queue and not site.address.outside else set()
    if site.address.name != origin.name:
        unread |= {field for field in spec.EXTENSIONS if field not in profile.extensions}
        unread |= {field for field, capability in _NEEDS.items() if profile.capabilities().get(capability) == "No"}
        unread |= set(profile.unread if isinstance(profile, LeavesFields) else ())
    if origin.adapter != site.address.adapter and not origin.shares_scheduler(site.address):
        # A LocalQueue is no partition.
        unread.add("queue")
    return [
        to_camel(field) for field, value in spec if value is not None and field in unread - fallback.replaced.keys()
    ]


def spec_at(spec: JobSpec, fallback: Fallback, left: Sequence[str]) -> JobSpec:
    return spec.model_copy(update=dict.fromkeys(map(to_snake, left)) | fallback.replaced)


def own_fields(fallback: Fallback) -> list[str]:
    return [to_camel(field) for field, value in fallback.replaced.items() if field != "backend" and value is not None]


def cleared_fields(fallback: Fallback) -> list[str]:
    return [to_camel(field) for field, value in fallback.replaced.items() if value is None]


def lost_checkpoint(spec: JobSpec, origin: Address, moved: JobSpec, address: Address) -> str | None:
    """It is judged by the kind of storage alone: the operator never contacts a job's URL."""
    if (checkpoint := moved.checkpoint) is None or checkpoint.url:
        return None
    fix = "keep the checkpoint in a bucket, with spec.checkpoint.url, or remove the fallback"
    if not origin.shares_scheduler(address):
        storage = f"a folder of backend {origin.name}" if checkpoint.path else "a Kubernetes volume"
        return f"the move would lose the checkpoint, as backend {address.name} is not known to reach {storage}; {fix}"
    if (name := checkpoint.volume) and _volume(spec, name) != _volume(moved, name):
        what = f"the move would lose the checkpoint, as the fallback's pod does not have the same volume {name}"
        return f"{what}; repeat it as the job's own pod has it, or use spec.checkpoint.claimName"
    return None


def in_its_names(message: str, index: int, fallback: Fallback) -> str:
    """A refusal at a fallback. It points at the fallback's own field if that is the one at fault."""
    path, own = f"spec.fallbacks[{index}]", "|".join(map(to_camel, fallback.replaced))
    message = message.replace("spec.image: is required", f"{path}.image: is required")
    if own:
        message = re.sub(rf"(?<![\w.])spec\.({own})\b", rf"{path}.\1", message)
    if message.startswith(path):
        return f"{message} (fallback {fallback.name})"
    return f"{path} ({fallback.name}): {message}"


def record(plan: Plan, fallback: Fallback, left: Sequence[str], there: Plan) -> PlannedFallback:
    """`plan` has the fallbacks before this one."""
    known = any(address.name == there.resolved.backend.name for address in plan.addresses)
    return PlannedFallback(
        name=fallback.name,
        left_behind=list(left),
        enforcers=[rule.enforcer for rule in there.rules],
        unverified=there.unverified,
        unverified_rules=there.unverified_rules,
        identity_weakened=there.identity_weakened,
        resolved=there.resolved.model_copy(update={"signatures": []}) if known else there.resolved,
    )


def sentences(spec: JobSpec, index: int, plan: Plan, differences: Sequence[str]) -> Iterator[str]:
    """`differences` are the sentences of its own plan that the summary does not have yet."""
    planned, replaced = plan.fallbacks[index], spec.fallbacks[index].replaced
    backend, moved = planned.resolved.backend, spec_at(spec, spec.fallbacks[index], planned.left_behind)
    own, left = own_fields(spec.fallbacks[index]), [*planned.left_behind, *cleared_fields(spec.fallbacks[index])]
    line = f"Fallback {planned.name} runs on backend {backend.name}" + (f" with its own {_listed(own)}" if own else "")
    line += f", and leaves behind {_listed(left)}." if left else "."
    kept = [to_camel(field) for field in ("setup", "working_dir") if getattr(spec, field) and field not in replaced]
    if kept and not backend.shares_scheduler(plan.resolved.backend):
        line += f" It keeps {_listed(kept)}, which must work there too."
    if spec.resources.gpu_resource and "resources" in own and moved.resources.gpus and not moved.resources.gpu_resource:
        line += f" Its GPUs are {planned.resolved.resources.gpu_resource}."
    in_kubernetes = not (backend.outside or plan.resolved.backend.outside)
    if in_kubernetes and moved.priority and bool(planned.resolved.queue) != bool(plan.resolved.queue):
        line += f" There, {moved.priority} has to be a {'Workload' * bool(planned.resolved.queue)}PriorityClass."
    if plan.rules and planned.enforcers == [rule.enforcer for rule in plan.rules]:
        line += " Each rule has the same enforcer there."
    yield " ".join([line, *_reach(spec, moved, backend)])
    yield from (f"At {planned.name}: {difference}" for difference in differences)


def rule_sentences(spec: JobSpec, plan: Plan) -> Iterator[str]:
    if not spec.fallbacks:
        return
    last = spec.fallbacks[-1].name
    # With a shared checkpoint a rule takes effect as a hold. It then spends no budget, but its release still moves.
    enforced = [planned for planned in plan.rules if planned.enforcer != "nobody"]
    renewed = [planned for planned in enforced if planned.effective.when_spent == "fall-back"]
    moving = [planned for planned in enforced if planned.rule.fall_back]
    for planned in moving:
        yield f"Rule {planned.index} moves the job to the next fallback{_how_far(planned.effective, spec.fallbacks)}."
    for planned in renewed:
        yield (
            f"Rule {planned.index} falls back once its budget of {planned.rule.budget} is spent, and has that budget "
            f"anew at each fallback; after {last} the job fails."
        )
    if not (moving or renewed):
        why = ", as a hold spends no budget" if any(planned.rule.moves for planned in enforced) else ""
        yield f"No rule falls back{why}, so the fallbacks are never used."
        return
    yield "A submission that the scheduler refuses, as for a full quota, is retried and leads to no fallback."
    if any(planned.rule.grow for planned in enforced):
        yield "What a rule has grown is kept across a move, unless the fallback has another value for it."
    if not all(plan.resolved.backend.shares_scheduler(address) for address in plan.addresses):
        then = "goes on, as its checkpoint is isolated" if plan.checkpoint == "isolated" else "waits and calls a person"
        yield f"If a backend cannot be reached to stop what the job leaves there, the job {then}."
    if not spec.queue_limit and any("no-capacity" in planned.rule.causes for planned in (*moving, *renewed)):
        yield "Without queueLimit a wait for nodes has no end, and so leads to no fallback."


def size_problem(plan: Plan) -> str | None:
    if not plan.fallbacks or (size := stored_size(plan.document())) <= MAX_PLAN_BYTES:
        return None
    what = f"bring the plan to {size:,} bytes, past the limit of {MAX_PLAN_BYTES:,}"
    return f"spec.fallbacks: {what}; use fewer fallbacks or rules, or backends with fewer signatures"


def _how_far(rule: Rule, fallbacks: Sequence[Fallback]) -> str:
    budget, last = rule.budget or 0, fallbacks[-1].name
    if not budget or budget > len(fallbacks) or rule.when_spent == "fall-back":
        return f", and after {last} resubmits it there" + (" while its budget lasts" if budget else "")
    spent = f"{budget} moves take it to {fallbacks[budget - 1].name} and" if budget > 1 else "One move would"
    then = "holds" if rule.when_spent == "hold" else "fails"
    return f". {spent} spend its whole budget; the next loss that it covers then {then} the job"


def _listed(fields: Sequence[str]) -> str:
    return f"[{' '.join(fields)}]"


def _reach(spec: JobSpec, moved: JobSpec, backend: Address) -> Iterator[str]:
    checkpoint, upload = spec.checkpoint, spec.upload
    if checkpoint:
        storage = (
            "in the bucket" if checkpoint.url else "in the same folder" if checkpoint.path else "on the same volume"
        )
        yield f"It reaches the checkpoint {storage}."
    if upload:
        copied = "through a copy that the operator makes" if backend.outside else "in the ConfigMap"
        yield f"It reaches the upload {'in the bucket' if upload.url else copied}."
    uses_bucket = (checkpoint and checkpoint.url) or (upload and upload.url)
    if uses_bucket and any(one not in _credentials(moved) for one in _credentials(spec)):
        yield "Credentials that spec.pod supplies do not go along."


def _credentials(spec: JobSpec) -> list[Any]:
    """The parts of a valid `pod` that may supply some."""
    pod = (spec.pod or {}).get("spec", {})
    variables = [one for each in pod.get("containers", ()) for key in ("env", "envFrom") for one in each.get(key, ())]
    secrets = [volume for volume in pod.get("volumes", ()) if volume.keys() & {"secret", "projected", "csi"}]
    return [*variables, *secrets, *filter(None, [pod.get("serviceAccountName")])]


def _volume(spec: JobSpec, name: str) -> list[Any]:
    match spec.pod:
        case {"spec": {"volumes": [*volumes]}}:
            return [volume for volume in volumes if isinstance(volume, dict) and volume.get("name") == name]
    return []
