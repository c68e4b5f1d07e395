"""The plan: eight steps, in order, stopping at the first refusal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn, get_args

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan, PlannedRule, Refusal, Resolved
from dispatch_operator.api.policy import Policy, Rule
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Capability, Enforcer, RefusalClass, Support
from dispatch_operator.core import checkpoints, expiry, uploads
from dispatch_operator.core.plan import fallbacks, reasons, rules, validation
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.plan.summary import summarise

_MAY_BE_UNKNOWN: tuple[Capability, ...] = ("OutputRead", "OutputFollow", "OutputRetained")


class _RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def refusal(kind: RefusalClass, step: int, message: str) -> Refusal:
    return Refusal(kind=kind, step=step, message=printable(message, 2000))


def plan(
    spec: JobSpec,
    site: Site | Refusal,
    cycle: Sequence[str] = (),
    limits: Limits | None = DEFAULT_LIMITS,
    fallback_sites: Sequence[Site | Refusal] = (),
) -> Plan | Refusal:
    """A site is a refusal where the job may not use that backend. There is one for each of `spec.backends`."""
    try:
        _refuse_first("Invalid", 1, validation.problems(spec, cycle))
        site = _usable(site)
        # A rule may name a reason that only one of the backends gives.
        signatures = [s for one in (site, *fallback_sites) if isinstance(one, Site) for s in one.signatures]
        _refuse_first("Invalid", 1, reasons.problems(spec.policy, signatures))
        made = _plan_at(spec, site, limits)
        said = set(made.summary)
        for index, (fallback, there) in enumerate(zip(spec.fallbacks, fallback_sites, strict=True)):
            left, planned = _plan_fallback(spec, index, site, there, limits)
            made.fallbacks.append(fallbacks.record(made, fallback, left, planned))
            made.summary += fallbacks.sentences(spec, index, made, [s for s in planned.summary if s not in said])
            said.update(planned.summary[len(planned.rules) :])
    except _RefusedError as refused:
        return refused.refusal
    made.summary += [*fallbacks.rule_sentences(spec, made), *expiry.plan_sentences(spec.ttl_after_finished, "job")]
    return refusal("Invalid", 1, problem) if (problem := fallbacks.size_problem(made)) else made


def _plan_fallback(
    spec: JobSpec, index: int, origin: Site, site: Site | Refusal, limits: Limits | None
) -> tuple[list[str], Plan]:
    """The fields that it leaves behind, and the plan of the job as it would be there."""
    fallback = spec.fallbacks[index]
    try:
        site = _usable(site)
        left = fallbacks.left_behind(spec, fallback, origin.address, site)
        moved = fallbacks.spec_at(spec, fallback, left)
        _refuse_first("Invalid", 1, validation.problems(moved, ()))
        _refuse_first("Unsupported", 3, [fallbacks.lost_checkpoint(spec, origin.address, moved, site.address)])
        return left, _plan_at(moved, site, limits, at_fallback=True)
    except _RefusedError as refused:
        why = refused.refusal
        _refuse(why.kind, why.step, fallbacks.in_its_names(why.message, index, fallback))


def _plan_at(spec: JobSpec, site: Site, limits: Limits | None, *, at_fallback: bool = False) -> Plan:
    """The eight steps, for one place."""
    resolved = _check_spec(spec, site, limits, at_fallback)
    _check_unmatched_policy(spec, site)
    unverified = _check_capabilities(spec, site, resolved)
    weakened = _identity_weakened(spec, site)
    effective = [rules.effective(rule, spec.checkpoint) for rule in spec.policy.rules]
    support = _ask_support(site, effective)
    accepted, unenforced = _read_accept_lists(spec.policy)
    offered = _take_offer(spec, site, support)
    enforcers = list(_choose_enforcers(spec.policy, site, support, offered, accepted, unenforced))
    _check_moves(spec.policy, effective, enforcers)
    made = Plan(
        summary=[],
        rules=[
            PlannedRule(index=index, rule=rule, effective=effective[index], enforcer=enforcers[index])
            for index, rule in enumerate(spec.policy.rules)
        ],
        uncovered=rules.uncovered(spec),
        checkpoint=spec.checkpoint.mode if spec.checkpoint else "none",
        unmatched=spec.policy.unmatched,
        unverified=unverified,
        unverified_rules=[index for index, answer in enumerate(support) if answer == "Unknown"],
        identity_weakened=weakened,
        resolved=resolved,
    )
    made.summary = [
        *summarise(made),
        *reasons.notes(spec.policy, site),
        *_entrypoint_notes(spec),
        *uploads.notes(spec),
        *checkpoints.notes(spec),
        *site.profile.notes(spec, resolved),
    ]
    return made


def _usable(site: Site | Refusal) -> Site:
    if isinstance(site, Refusal):
        raise _RefusedError(site)
    return site


def _check_spec(spec: JobSpec, site: Site, limits: Limits | None, at_fallback: bool) -> Resolved:
    resolved = site.resolve(spec)
    _refuse_first("Invalid", 1, validation.growth_problems(spec, resolved, at_fallback=at_fallback))
    _refuse_first("Invalid", 1, [site.profile.invalid(spec, resolved)])
    _refuse_first("Invalid", 1, [limits.pod_problem(spec, resolved, site.profile)] if limits else ())
    return resolved


def _check_unmatched_policy(spec: JobSpec, site: Site) -> None:
    if spec.policy.unmatched == "presume-absent" and (answer := _has(site, "GatedSubmit")) != "Yes":
        need = _lacking("spec.policy.unmatched: presume-absent", site, "GatedSubmit", answer)
        _refuse("Unsupported", 2, f"{need}; set unmatched: manual")


def _check_capabilities(spec: JobSpec, site: Site, resolved: Resolved) -> list[Capability]:
    for extension in spec.EXTENSIONS:
        if getattr(spec, extension) is not None and extension not in site.profile.extensions:
            fix = "remove it, or use a backend that does"
            _refuse("Unsupported", 3, f"spec.{extension}: backend {site.address.name} does not read it; {fix}")
    _refuse_first("Unsupported", 3, [site.profile.unsupported(spec, resolved)])
    unverified: list[Capability] = []
    for capability, field, fix in _needs(spec, resolved):
        answer = _has(site, capability)
        if answer == "Unknown" and capability in _MAY_BE_UNKNOWN:
            unverified.append(capability)
        elif answer != "Yes":
            _refuse("Unsupported", 3, f"{_lacking(field, site, capability, answer)}; {fix}")
    return unverified


def _identity_weakened(spec: JobSpec, site: Site) -> str | None:
    if _has(site, "GatedSubmit") != "Yes":
        return "the backend's gate is not known to hold, so an attempt that got no answer may run beside its retry"
    return site.profile.weakened(spec)


def _ask_support(site: Site, effective: Sequence[Rule]) -> Sequence[Support]:
    support = site.profile.support(effective)
    if len(support) != len(effective) or not set(support) <= set(get_args(Support)):
        problem = f"answered {list(support)} for {len(effective)} rules, not one of Yes, No and Unknown for each"
        _refuse("Rejected", 5, _adapter_problem(site, problem))
    return support


def _read_accept_lists(policy: Policy) -> tuple[dict[int, Enforcer], set[int]]:
    def index(field: str, reference: int | str) -> int:
        for number, rule in enumerate(policy.rules):
            if reference in (number, str(number), rule.name):
                return number
        known = ", ".join(rule.name or str(number) for number, rule in enumerate(policy.rules)) or "none"
        _refuse(
            "Invalid",
            6,
            f"spec.policy.{field}: there is no rule {reference}; the policy's rules are: {known}",
        )

    accepted = {index("acceptUnverified", entry.rule): entry.enforcer for entry in policy.accept_unverified}
    if len(accepted) < len(policy.accept_unverified):
        _refuse("Invalid", 6, "spec.policy.acceptUnverified: names one rule twice; remove one entry")
    return accepted, {index("acceptUnenforced", reference) for reference in policy.accept_unenforced}


def _take_offer(spec: JobSpec, site: Site, support: Sequence[Support]) -> Sequence[int]:
    if spec.policy.supervised_for or (spec.checkpoint and spec.checkpoint.mode == "shared"):
        return ()
    offered = site.profile.offer(spec)
    for index in offered:
        if index not in range(len(support)):
            problem = "which the policy does not have"
        elif offered.count(index) > 1:
            problem = "more than once"
        elif support[index] == "No":
            problem = "whose action it says it cannot perform"
        elif spec.policy.rules[index].budget is None:
            problem = "which runs nothing again"
        else:
            continue
        _refuse("Rejected", 7, _adapter_problem(site, f"offered to enforce rule {index}, {problem}"))
    # A scheduler cannot send a job elsewhere.
    return [index for index in offered if not spec.policy.rules[index].fall_back]


def _choose_enforcers(
    policy: Policy,
    site: Site,
    support: Sequence[Support],
    offered: Sequence[int],
    accepted: dict[int, Enforcer],
    unenforced: set[int],
) -> Iterator[Enforcer]:
    supervisor_only = f"only the supervisor can enforce a policy that has {policy.supervised_for}"
    for index, rule in enumerate(policy.rules):
        field, backend = f"spec.policy.rules[{index}]", f"backend {site.address.name}"
        if policy.supervised_for and accepted.get(index) == "backend":
            problem = f"acceptUnverified names the backend, but {supervisor_only}"
            fix = f"name the supervisor, or remove {policy.supervised_for} from every rule"
            _refuse("Rejected", 8, f"{field}: {problem}; {fix}")
        elif support[index] == "No":
            _refuse("Unsupported", 8, f"{field}: {backend} cannot {rule.action}; choose another action")
        elif support[index] == "Unknown":
            if index not in accepted:
                entry = f"{{rule: {index}, enforcer: supervisor}}"
                doubt = f"{backend} cannot say whether it can {rule.action}"
                _refuse("Unsupported", 8, f"{field}: {doubt}; to trust it, add {entry} to acceptUnverified")
            if accepted[index] == "supervisor" and not policy.supervisor:
                fix = "name another enforcer, or set supervisor: true"
                _refuse("Rejected", 8, f"{field}: acceptUnverified names the supervisor, which is off; {fix}")
            yield accepted[index]
        elif index in offered:
            yield "backend"
        elif policy.supervisor:
            yield "supervisor"
        elif index in unenforced:
            yield "nobody"
        else:
            fix = f"set supervisor: true, or add {index} to acceptUnenforced"
            why = supervisor_only if policy.supervised_for else f"{backend} does not offer to"
            why = "only the supervisor can move a job" if rule.fall_back else why
            _refuse("Rejected", 8, f"{field}: nobody would enforce it, as {why}; {fix}")


def _check_moves(policy: Policy, effective: Sequence[Rule], enforcers: Sequence[Enforcer]) -> None:
    for index, rule in enumerate(effective):
        if enforcers[index] == "backend" and (rule.fall_back or (rule.moves and not policy.supervisor)):
            fix = "name it in acceptUnverified" if rule.fall_back else "set supervisor: true, or remove whenSpent"
            _refuse("Rejected", 8, f"spec.policy.rules[{index}]: only the supervisor can move a job; {fix}")


def _needs(spec: JobSpec, resolved: Resolved) -> Iterator[tuple[Capability, str, str]]:
    yield "AttemptInjection", "every job", "use another backend"
    if spec.runs_entrypoint:
        yield "Entrypoint", "spec.args without a command", "name the program in spec.command, or use another backend"
    wanted: list[tuple[Capability, str, object]] = [
        ("MultiNode", "spec.nodes", spec.nodes > 1 and not spec.array),
        ("Gang", "spec.gang", spec.gang),
        ("Array", "spec.array", spec.array),
        ("Report", "spec.report", spec.report),
        ("Gpus", "spec.resources.gpus", resolved.resources.gpus),
        ("Queue", "spec.queue", resolved.queue),
        ("Priority", "spec.priority", spec.priority),
        ("TimeLimit", "spec.timeLimit", resolved.time_limit),
        ("HangDetection", "spec.hangTimeout", spec.hang_timeout),
        ("Upload", "spec.upload", spec.upload),
        ("Checkpoint", "spec.checkpoint", spec.checkpoint and not spec.checkpoint.url),
        ("CheckpointUrl", "spec.checkpoint.url", spec.checkpoint and spec.checkpoint.url),
        ("CheckpointFramework", "spec.checkpoint.framework", spec.checkpoint and spec.checkpoint.framework),
        (
            "AvoidNodes",
            "avoidNodes in spec.policy.rules",
            any(rule.avoid_nodes for rule in spec.policy.rules),
        ),
        ("OutputRead", "spec.output.read", spec.output.read),
        ("OutputFollow", "spec.output.follow", spec.output.follow),
        ("OutputRetained", "spec.output.retain", spec.output.retain),
    ]
    for capability, field, value in wanted:
        if value:
            undo = "set it to false" if capability in _MAY_BE_UNKNOWN else "remove it"
            yield capability, field, f"{undo}, or use another backend"


def _entrypoint_notes(spec: JobSpec) -> Iterator[str]:
    if spec.runs_entrypoint:
        yield f"The image's ENTRYPOINT runs, with {'args in place of its CMD' if spec.args else 'its CMD'}."


def _has(site: Site, capability: Capability) -> Support:
    return site.profile.capabilities().get(capability, "Unknown")


def _lacking(who: str, site: Site, capability: Capability, answer: Support) -> str:
    return f"{who} needs the capability {capability}, which is {answer} on backend {site.address.name}"


def _adapter_problem(site: Site, problem: str) -> str:
    return f"adapter {site.address.adapter} {problem}; tell its authors, or use another backend"


def _refuse_first(kind: RefusalClass, step: int, problems: Iterable[str | None]) -> None:
    for problem in filter(None, problems):
        _refuse(kind, step, problem)


def _refuse(kind: RefusalClass, step: int, message: str) -> NoReturn:
    raise _RefusedError(refusal(kind, step, message))
