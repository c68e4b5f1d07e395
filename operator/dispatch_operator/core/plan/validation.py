"""Planning step 1: the problems of a spec that no single field shows. Each message names the field and the fix."""

from collections.abc import Iterator, Sequence

from dispatch_operator.api.job import MAX_ARGUMENTS, JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.policy import Growth, Rule
from dispatch_operator.api.units import amount, span
from dispatch_operator.api.vocabulary import RERUNS
from dispatch_operator.core import checkpoints, uploads

# A restart records the node of every rank, and status has to stay small.
MAX_RESTARTED_NODES = 128
# A kubelet renews its Lease every 10s, so one late renewal must not lose a node.
MIN_NODE_SILENCE = "20s"


def problems(spec: JobSpec, cycle: Sequence[str]) -> Iterator[str]:
    yield from _command_problems(spec)
    for key in spec.env:
        if key.startswith("DISPATCH_"):
            yield f"spec.env.{key[:80]}: names starting DISPATCH_ are set by the operator; choose another"
    if cycle:
        yield f"spec.after: {' -> '.join(cycle)} is a cycle, so none of them could start; remove one link"
    if spec.gang and spec.array:
        yield "spec.gang: the ranks of an array are independent, and never wait for each other; remove it"
    if spec.node_silent_after is not None and span(spec.node_silent_after) < span(MIN_NODE_SILENCE):
        why = "a healthy node renews its Lease only every 10s"
        yield f"spec.nodeSilentAfter: {spec.node_silent_after} is too short, as {why}; use {MIN_NODE_SILENCE} or more"
    if spec.checkpoint:
        yield from checkpoints.problems(spec.checkpoint)
    yield from uploads.problems(spec)
    names = [fallback.name for fallback in spec.fallbacks]
    for index, name in enumerate(names):
        if name in names[:index]:
            yield f"spec.fallbacks[{index}].name: fallback {names.index(name)} is already named {name}; choose another"
    rules = spec.policy.rules
    for index, rule in enumerate(rules):
        for problem in (
            *_rule_problems(rule, spec.nodes),
            *_refill_problems(rule, spec),
            *_fall_back_problems(rule, spec),
            *_clashes(rule, rules[:index]),
        ):
            yield f"spec.policy.rules[{index}].{problem}"


def growth_problems(spec: JobSpec, resolved: Resolved, *, at_fallback: bool) -> Iterator[str]:
    """Separate from `problems`, because what a rule grows may come from the backend's defaults.

    A fallback may start above a rule's ceiling: it may be there to give more than growing can.
    """
    for index, rule in enumerate(spec.policy.rules):
        for problem in _growth_problems(rule.grow, resolved, at_fallback) if rule.grow else ():
            yield f"spec.policy.rules[{index}].grow{problem}"


def needs_shell(field: str, why: str, otherwise: str = "") -> str:
    """The refusal of a field that works by starting the program from sh, in a job that runs its image's entrypoint."""
    problem = f"{why}, so sh has to start the program, and with args alone only the image knows which that is"
    return f"{field}: {problem}; name it in spec.command, {otherwise or f'or remove {field}'}"


def _command_problems(spec: JobSpec) -> Iterator[str]:
    if spec.runs_entrypoint:
        if spec.setup:
            yield needs_shell("spec.setup", "runs in the program's own shell")
        if spec.checkpoint:
            yield needs_shell("spec.checkpoint", "needs its folder made first")
        if spec.upload:
            yield needs_shell("spec.upload", "has to be unpacked first")
        if spec.hang_timeout:
            yield needs_shell("spec.hangTimeout", "needs DISPATCH_HEARTBEAT opened first")
    elif not spec.command or not spec.command[0]:
        yield (
            "spec.command: is required; give the program and its arguments, such as [python, train.py], "
            "or only args, which may be [], to run the image's entrypoint"
        )
    elif (count := len(spec.command)) > MAX_ARGUMENTS:
        yield f"spec.args: with command makes {count:,} arguments, past the limit of {MAX_ARGUMENTS:,}; use fewer"


def _rule_problems(rule: Rule, nodes: int) -> Iterator[str]:
    for position, cause in enumerate(rule.causes):
        if cause in ("none", "cancelled"):
            yield f"causes: {cause} is not a failure and can never be covered; remove it"
        if cause in rule.causes[:position]:
            yield f"causes: {cause} is listed twice; remove one"
        if rule.action == "restart" and cause in ("node-lost", "no-capacity"):
            yield f"action: restart stays on the same nodes, which cannot mend {cause}; use resubmit"
    if rule.action == "restart" and nodes > MAX_RESTARTED_NODES:
        yield f"action: restart is limited to jobs of {MAX_RESTARTED_NODES} nodes; use resubmit"
    if rule.exit_codes and "non-zero-exit" not in rule.causes:
        yield "exitCodes: narrows the cause non-zero-exit, which this rule lacks; add it to causes"
    if rule.action in RERUNS:
        if rule.budget is None:
            yield f"budget: is required on {rule.action}; say how often the rule may act, such as 3"
    else:
        given = {"budget": rule.budget, "refill": rule.refill, "backoff": rule.backoff, "whenSpent": rule.when_spent}
        for field in (field for field, value in given.items() if value is not None):
            yield f"{field}: has no meaning on {rule.action}, which runs nothing again; remove it"
    may_hold = "hold" in (rule.action, rule.when_spent)
    if may_hold and rule.hold_for is None:
        yield "holdFor: is required where a rule holds; say when the hold escalates, such as 8h"
    if rule.hold_for is not None and not may_hold:
        yield "holdFor: has no meaning on a rule that never holds; remove it, or add whenSpent: hold"
    if rule.action != "resubmit" and (rule.grow or rule.avoid_nodes):
        yield f"{'grow' if rule.grow else 'avoidNodes'}: goes with resubmit only; remove it, or use resubmit"


def _fall_back_problems(rule: Rule, spec: JobSpec) -> Iterator[str]:
    if rule.fall_back and rule.action != "resubmit":
        yield "fallBack: goes with resubmit only; remove it, or use resubmit"
    if rule.moves and not spec.fallbacks:
        field = "fallBack" if rule.fall_back else "whenSpent"
        yield f"{field}: there is nowhere to fall back to; add spec.fallbacks, or remove it"


def _refill_problems(rule: Rule, spec: JobSpec) -> Iterator[str]:
    if not rule.refill:
        return
    if spec.array:
        yield "refill: follows the steps of one run, and the ranks of an array are independent; remove it"
    if spec.checkpoint is None:
        yield "refill: follows the steps that the job publishes; add spec.checkpoint with mode: isolated, or remove it"
    elif spec.checkpoint.mode != "isolated":
        yield "refill: no step is published to a shared checkpoint; set spec.checkpoint.mode to isolated, or remove it"


def _clashes(rule: Rule, earlier: Sequence[Rule]) -> Iterator[str]:
    for index, other in enumerate(earlier):
        if rule.name is not None and rule.name == other.name:
            yield f"name: rule {index} is already named {rule.name}; choose another"
        shared = [reason for reason in rule.reasons or () if reason in (other.reasons or ())]
        if (rule.reasons or other.reasons) and not shared:
            continue
        covered = f"is already covered by rule {index}; remove it from one of them"
        for cause in (cause for cause in rule.causes if cause in other.causes):
            if cause != "non-zero-exit" or not (rule.exit_codes or other.exit_codes):
                yield f"reasons: {shared[0]} with {cause} {covered}" if shared else f"causes: {cause} {covered}"
            elif both := sorted(set(rule.exit_codes or ()) & set(other.exit_codes or ())):
                yield f"exitCodes: {both[0]}{f' with the reason {shared[0]}' if shared else ''} {covered}"


def _growth_problems(grow: Growth, resolved: Resolved, at_fallback: bool) -> Iterator[str]:
    memory, time_limit = resolved.resources.memory, resolved.time_limit
    if not (grow.memory or grow.time_limit):
        yield ": grows nothing; give memory or timeLimit"
    if grow.memory:
        if memory is None:
            yield ".memory: has nothing to grow from; set spec.resources.memory"
        elif amount(grow.memory.up_to) < amount(memory) and not at_fallback:
            yield f".memory.upTo: is below the {memory} that the job starts with; raise it"
    if grow.time_limit:
        if time_limit is None:
            yield ".timeLimit: has nothing to grow from; set spec.timeLimit"
        elif span(grow.time_limit.up_to) < span(time_limit) and not at_fallback:
            yield f".timeLimit.upTo: is below the {time_limit} that the job starts with; raise it"
