"""Carries out `status.recovery`, which a rule or a person decided: waits for the lost execution, then submits."""

import math
from datetime import datetime

from dispatch_operator.api.history import Submission
from dispatch_operator.api.policy import Growth, MemoryGrowth, Rule, TimeGrowth
from dispatch_operator.api.status import Recovery
from dispatch_operator.api.units import MEBIBYTE, amount, duration_text, span
from dispatch_operator.core.job import places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.recover import moves
from dispatch_operator.core.job.recover.policy import cause_of, fail
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.job.submit import silence, submissions
from dispatch_operator.core.port import Object

MAX_AVOIDED_NODES = 32


def carry_out(ctx: JobContext) -> None:
    record = ctx.record
    if (recovery := record.recovery) is None or ctx.not_understood or moves.awaited_answer(ctx, recovery):
        return
    execution, submission = record.executions[-1], record.submissions[-1]
    attempt = ctx.attempt_of(execution)[1]
    if obstacle := _obstacle(ctx, recovery):
        fail(ctx, execution, f"it cannot {recovery.action}, as {obstacle}")
        return
    if not ctx.reached(recovery.not_before) or awaited(ctx, recovery):
        return
    record.recovery = None
    if recovery.action == "resubmit":
        rule = None if recovery.rule is None else ctx.plan.rules[recovery.rule].rule
        submission = _successor(ctx, recovery, rule)
    else:
        submission.epoch = max(execution.epoch, attempt.epoch + attempt.reruns) + 1
        submission.retries, submission.same_nodes = 0, recovery.same_nodes
    submissions.submit(ctx, submission, cause_of(execution))


def awaited(ctx: JobContext, recovery: Recovery) -> list[str]:
    """The objects of the lost execution that must stop first. `moves` has the say if its backend does not answer."""
    execution = ctx.record.executions[-1]
    if ctx.attempt_of(execution)[1].cleared or not ctx.answered(execution.submission):
        return []
    matched = ctx.objects_of(execution)
    names = [obj.name for obj in matched.alive if _in_the_way(ctx, recovery, obj)]
    if matched.unseen and not (recovery.action == "resubmit" and ctx.reached(_stop_deadline(ctx, recovery))):
        names += (entry.name or f"rank {entry.rank}" for entry in matched.unseen)
    return names


def _in_the_way(ctx: JobContext, recovery: Recovery, obj: Object) -> bool:
    # Until an object is stopping the scheduler may run it again, with the same epoch as our requeue.
    if recovery.action == "restart" or (recovery.action == "requeue" and not obj.stopping):
        return True
    return not losses.on_lost_node(ctx, obj) and not _had_time_to_stop(ctx, recovery, obj)


def _had_time_to_stop(ctx: JobContext, recovery: Recovery, obj: Object) -> bool:
    if obj.grace_until:
        return ctx.reached(obj.grace_until + losses.KILL_MARGIN)
    # The deadline may have passed while no operator ran, so it counts only once a stop was at least tried.
    must_stop = moves.leaves(ctx.record, recovery) and ctx.plan.checkpoint != "isolated"
    tried = ctx.seen.trouble is not None and not must_stop
    return ctx.reached(_stop_deadline(ctx, recovery)) and (obj.stopping or tried)


def _stop_deadline(ctx: JobContext, recovery: Recovery) -> datetime:
    return recovery.not_before + span(ctx.resolved.cleanup_deadline)


def _obstacle(ctx: JobContext, recovery: Recovery) -> str | None:
    """Why a restart or a requeue has become impossible. A resubmit never does."""
    if gone := next((node for node in recovery.same_nodes if node in ctx.found.nodes.gone), None):
        return f"the node {gone} no longer exists"
    if recovery.action == "resubmit" or not (names := awaited(ctx, recovery)):
        return None
    matched = ctx.objects_of(ctx.record.executions[-1])
    for obj in matched.alive if recovery.action == "restart" else ():
        if losses.on_lost_node(ctx, obj):
            return f"the node of {obj.name} is lost"
    waited_for = [obj for obj in matched.alive if obj.name in names]
    if ctx.reached(_stop_deadline(ctx, recovery)) and all(_had_time_to_stop(ctx, recovery, obj) for obj in waited_for):
        return f"{names[0]} did not stop in {ctx.resolved.cleanup_deadline}"
    return None


def _successor(ctx: JobContext, recovery: Recovery, rule: Rule | None) -> Submission:
    last, following = ctx.record.submissions[-1], submissions.next_submission(ctx.record)
    following.fallback = recovery.fallback or last.fallback
    here, there = (places.planned_at(ctx.record, one.fallback) for one in (last, following))
    # Another scheduler would refuse the names of these nodes.
    if there.backend.shares_scheduler(here.backend):
        _avoid_nodes(ctx, following, rule)
    # A fallback that states another value gets just that.
    grow = (rule and rule.grow) or Growth()
    if amount(there.resources.memory or "0") == amount(here.resources.memory or "0"):
        following.memory = _more_memory(ctx.resolved.resources.memory, grow.memory) or last.memory
    if span(there.time_limit or "0") == span(here.time_limit or "0"):
        following.time_limit = _more_time(ctx.resolved.time_limit, grow.time_limit) or last.time_limit
    return following


def _avoid_nodes(ctx: JobContext, following: Submission, rule: Rule | None) -> None:
    node, for_now = ctx.record.executions[-1].node, silence.avoided(ctx.record)
    for_good = [one for one in ctx.record.submissions[-1].avoid_nodes if one not in for_now]
    if rule and rule.avoid_nodes and node and node not in for_good:
        for_good.append(node)
    silent = [one for one in silence.to_avoid(ctx) if one not in for_good]
    following.avoid_nodes, following.silent_nodes = [*for_good, *silent][-MAX_AVOIDED_NODES:], len(silent)


def _more_memory(memory: str | None, grow: MemoryGrowth | None) -> str | None:
    """It may already be past this rule's ceiling, and growing never shrinks."""
    if not (memory and grow):
        return None
    grown = f"{math.ceil(amount(memory) * (100 + grow.percent) / 100 / MEBIBYTE)}Mi"
    return max(memory, min(grow.up_to, grown, key=amount), key=amount)


def _more_time(limit: str | None, grow: TimeGrowth | None) -> str | None:
    if not (limit and grow):
        return None
    return duration_text(max(span(limit), min(span(limit) * (100 + grow.percent) / 100, span(grow.up_to))))
