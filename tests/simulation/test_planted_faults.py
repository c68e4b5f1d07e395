"""A simulator that finds nothing proves nothing. Each fault here is planted in the real code, and must be found."""

import inspect
import textwrap
from dataclasses import replace
from datetime import timedelta

import pytest

from dispatch_operator.controller.job import finder
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.core import escalations, expiry, record, unreadable
from dispatch_operator.core.diagnosis import blame
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job import compaction, decide, freshness, outcome, phases, places
from dispatch_operator.core.job import escalations as job_escalations
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.cost import spans, usage
from dispatch_operator.core.job.effects import Create, Open, Stop
from dispatch_operator.core.job.output import progress
from dispatch_operator.core.job.recover import moves, policy, recovery, refills
from dispatch_operator.core.job.run import diagnosis, executions, losses
from dispatch_operator.core.job.submit import cleanup, placement, silence, submissions
from dispatch_operator.core.plan import rules
from dispatch_operator.core.plan.site import Site
from simulation import scenario
from simulation.campaign import CI_SEEDS, run_seeds


def afterwards(monkeypatch, module, name, fault):
    """Runs `fault` after each call of the real function, with the same arguments."""
    real = getattr(module, name)

    def faulty(*arguments):
        real(*arguments)
        fault(*arguments)

    monkeypatch.setattr(module, name, faulty)


def edit(function, old, new):
    """A fault that replaces one piece of the function's source."""

    def plant(monkeypatch):
        source, defined = textwrap.dedent(inspect.getsource(function)), {}
        assert source.count(old) == 1, f"{function.__qualname__} has changed, so this fault must be planted anew"
        exec(source.replace(old, new), function.__globals__, defined)
        monkeypatch.setattr(function, "__code__", defined[function.__name__].__code__)

    return plant


def create_before_the_plan_is_stored(monkeypatch):
    real, real_act = JobHandler.decide, Reconciler._act

    def decide(job, record, *seen):
        decision = real(job, record, *seen)
        return replace(decision, record=record) if decision.record.submissions and not record.plan else decision

    async def create(self, stored, effect, receipts):
        if isinstance(effect, Create):
            await self._handler._backends.connect(effect.request.resolved.backend).create(effect.request)
        else:
            await real_act(self, stored, effect, receipts)

    monkeypatch.setattr(JobHandler, "decide", staticmethod(decide))
    monkeypatch.setattr(Reconciler, "_act", create)


def open_whatever_bears_the_jobs_labels(monkeypatch):
    def open_all(ctx):
        ctx.effects[:0] = [Open(own) for own in ctx.found.objects if own.gated and own.submission]

    afterwards(monkeypatch, executions, "follow", open_all)


def give_a_restart_the_old_epoch(monkeypatch):
    def reuse(ctx, submission, *_cause):
        for index, effect in enumerate(ctx.effects):
            if isinstance(effect, Create):
                ctx.effects[index] = Create(replace(effect.request, epoch=submission.number * 1_000_000))

    afterwards(monkeypatch, submissions, "submit", reuse)


def let_a_late_success_count(monkeypatch):
    def revise(ctx):
        for execution in ctx.record.executions:
            ends = [own.end for own in ctx.found.objects if own.submission == execution.submission]
            if execution.cause and all(end and end.cause == "none" for end in ends or [None]):
                execution.cause = "none"

    afterwards(monkeypatch, executions, "catch_up", revise)


def forget_to_spend_budget(monkeypatch):
    monkeypatch.setattr(policy, "_charge", lambda ctx, planned: None)


def write_a_failure_without_its_escalation(monkeypatch):
    monkeypatch.setattr(outcome, "fail", lambda ctx, cause, detail, **_: outcome.finish(ctx, "failed", cause, detail))


def set_no_timer_for_a_holds_deadline(monkeypatch):
    real = JobContext.reached

    def reached(ctx, deadline):
        hold = ctx.record.hold
        return ctx.now >= deadline if hold and deadline == hold.deadline else real(ctx, deadline)

    monkeypatch.setattr(JobContext, "reached", reached)


def stop_foreign_objects(monkeypatch):
    def stop_strangers(ctx):
        ctx.effects += [Stop(found) for found in ctx.found.objects if found.submission is None]

    afterwards(monkeypatch, cleanup, "stop_unwanted", stop_strangers)


def remember_events_only_in_memory(monkeypatch):
    real = Reconciler._act

    async def act(self, stored, effect, receipts):
        told = vars(self).setdefault("told", set())
        if not isinstance(effect, Announce):
            await real(self, stored, effect, receipts)
        elif (stored.subject.ref, effect.key) not in told:
            await self._store.announce(stored.subject.ref, effect)
            told.add((stored.subject.ref, effect.key))

    monkeypatch.setattr(Reconciler, "_act", act)


PATCHED = [
    ("P1", create_before_the_plan_is_stored),
    ("P2", open_whatever_bears_the_jobs_labels),
    ("P3", give_a_restart_the_old_epoch),
    ("P4", let_a_late_success_count),
    ("P5", forget_to_spend_budget),
    ("P6", write_a_failure_without_its_escalation),
    ("P7", set_no_timer_for_a_holds_deadline),
    ("P8", stop_foreign_objects),
    ("P9", remember_events_only_in_memory),
]
CLEAN_EXITS = {
    "a rank that its node stopped is not lost if it exits with code 0": (
        "P7",
        edit(losses.reported, 'obj.end.cause != "none"', "obj.end.exit_code != 0"),
    ),
    "any exit with code 0 is a success": (
        "P10",
        edit(executions.catch_up, 'end.cause == "none"', "end.exit_code == 0"),
    ),
}
UNSEEN_RANKS = {
    "the ranks that are seen are enough": (
        "P10",
        edit(executions.catch_up, "not matched.unseen and len(ends)", "ends and len(ends)"),
    ),
}
RULES = {
    "a rule acts once too few": ("P11", edit(JobContext.budget_left, "budget or 0)", "budget or 0) - 1")),
    "a spent rule fails where it should hold": ("P11", edit(policy.apply, 'rule.when_spent == "hold"', "False")),
    "a hold rule fails the job": (
        "P11",
        edit(policy.apply, '_hold(ctx, execution, planned, f"{name}', 'fail(ctx, execution, f"{name}'),
    ),
    "exit codes have no precedence": ("P11", edit(rules.covering, "_needs_exit_code(it.rule, cause)", "False")),
    "the backoff is not waited": ("P11", edit(recovery.carry_out, "not ctx.reached(recovery.not_before) or ", "")),
    "the backoff is waited twice": ("P11", edit(policy._backoff, "span(backoff)", "2 * span(backoff)")),
    "a retry is one too few": (
        "P11",
        edit(submissions._schedule_retry, "submission.retries <", "submission.retries + 1 <"),
    ),
}
REQUESTS = {
    "grown memory is dropped on the next resubmit": ("P11", edit(recovery._successor, " or last.memory", "")),
    "a grown time limit is dropped on the next resubmit": (
        "P11",
        edit(recovery._successor, " or last.time_limit", ""),
    ),
    "avoided nodes are dropped on the next resubmit": (
        "P11",
        edit(recovery._avoid_nodes, "one not in for_now", "False"),
    ),
    "memory grows past its ceiling": (
        "P11",
        edit(recovery._more_memory, "min(grow.up_to, grown, key=amount)", "grown"),
    ),
    "a restart leaves its nodes": ("P11", edit(recovery.carry_out, "0, recovery.same_nodes", "0, []")),
}
CAUSES = {
    "an exit outranks a peer's preemption": (
        "P11",
        edit(executions._takes_its_place, "_OUTRANK_AN_EXIT", '("node-lost", "out-of-memory")'),
    ),
    "an exit outranks a peer's node loss": (
        "P11",
        edit(executions._takes_its_place, "_OUTRANK_AN_EXIT", '("preempted", "out-of-memory")'),
    ),
    "an exit outranks a peer's OOM kill": (
        "P11",
        edit(executions._takes_its_place, "_OUTRANK_AN_EXIT", '("node-lost", "preempted")'),
    ),
    "an exit is final before the peers have ended": (
        "P11",
        edit(executions._resolve_provisional, "if not undecided or", "if True or"),
    ),
    "the last loss is taken for the cause": ("P11", edit(executions.follow, "min(lost", "max(lost")),
    "a peer's loss is put on the rank that exited": (
        "P4",
        edit(executions._resolve_provisional, "ctx.now)))", 'ctx.now)).model_copy(update={"rank": loss.rank}))'),
    ),
}
WAITING = {
    "a restart does not wait for the old ranks": (
        "P11",
        edit(recovery.awaited, ".cleared or", '.cleared or recovery.action == "restart" or'),
    ),
    "a restart waits only for the grace period": (
        "P11",
        edit(recovery._in_the_way, 'recovery.action == "restart" or ', ""),
    ),
    "a resubmit gives no grace period": (
        "P11",
        edit(recovery._had_time_to_stop, "ctx.reached(obj.grace_until + losses.KILL_MARGIN)", "True"),
    ),
    "a resubmit waits for ranks on a lost node": (
        "P11",
        edit(recovery._in_the_way, "not losses.on_lost_node(ctx, obj) and ", ""),
    ),
}
NATIVE_RERUNS = {
    "an epoch ignores late native reruns": (
        "P3",
        edit(recovery.carry_out, "max(execution.epoch, attempt.epoch + attempt.reruns)", "execution.epoch"),
    ),
    "late native reruns are not counted": ("P3", edit(policy.charge_late_reruns, "attempt.reruns += 1", "pass")),
    "the scheduler gets one rerun too few": (
        "P11",
        edit(submissions.submit, "ctx.budget_left(rule)", "max(0, ctx.budget_left(rule) - 1)"),
    ),
}
STALE_RECORDS = {
    "a stale operator stops a newer submission": (
        "P9",
        edit(cleanup._set_aside, "obj.submission <", "obj.submission !="),
    ),
    "a stale operator stops a newer attempt": ("P9", edit(cleanup._set_aside, "obj.attempt <", "obj.attempt !=")),
}
FAILING_CALLS = {
    "unreachable is raised at once": ("P7", edit(escalations.track_unreachable, "since + after", "since")),
    "unreachable is raised late": ("P7", edit(escalations.track_unreachable, "since + after", "since + 3 * after")),
    "unreachable does not recur under a new id": (
        "P6",
        edit(escalations.unused_id, "if earlier else", "if False else"),
    ),
    "a new operator forgets the trouble": ("P9", edit(escalations.note_trouble, "elif ctx.seen.calls_worked", "else")),
}
LATER_RECORDS = {
    "an unknown field is dropped": (
        "P9",
        edit(
            record.updated_status,
            "if key not in replaced",
            "if key not in replaced and key in {f.alias for f in fields.values()}",
        ),
    ),
    "a job retries from a plan that is not understood": (
        "P2",
        edit(submissions.retry_or_refuse, " or ctx.not_understood", ""),
    ),
    "an unreadable record calls nobody": ("P7", edit(unreadable.decide, "None if settled else problem", "None")),
    "an unreadable record cannot be cancelled": ("P7", edit(unreadable.decide, "subject.cancel or ", "")),
}
GANGS = {
    "the barrier is lifted before status says so": (
        "P2",
        edit(placement.follow, "if execution.placed_at:", "if True:"),
    ),
    "one rank with a node is enough": (
        "P2",
        edit(
            placement.follow,
            "elif some := partial(ctx, matched):",
            "elif some := partial(ctx, matched):\n        execution.placed_at = ctx.resolved.gang and ctx.now",
        ),
    ),
    "the barrier is never lifted": ("P11", edit(placement.follow, "obj.at_barrier and obj.alive", "False")),
    "a gang never gives its nodes back": ("P11", edit(placement._follow_partial, "if held_back and", "if False and")),
    "a gang is given back on the word of a cache": ("P11", edit(freshness._conclusions, '"Discarded", ', "")),
    "the timeout is not doubled": ("P11", edit(placement._timeout, "2 **", "1 **")),
    "the timeout is tripled": ("P11", edit(placement._timeout, "2 **", "3 **")),
    "giving back spends a retry": (
        "P11",
        edit(
            submissions.retry_or_refuse,
            "placement.retry_at, submission.epoch = None,",
            "submission.retries, placement.retry_at, submission.epoch = submission.retries + 1, None,",
        ),
    ),
    "the next attempt keeps the epoch": ("P3", edit(submissions.retry_or_refuse, "epoch + 1", "epoch")),
    "the next attempt does not wait": ("P11", edit(placement._give_back, "+ _wait(ctx, execution, retries)", "")),
    "queueLimit starts anew with each attempt": (
        "P11",
        edit(losses.queue_deadline, "placement.since if placement else ", ""),
    ),
    "launchLimit counts at the barrier": ("P4", edit(losses.past_limits, "not obj.at_barrier and ", "")),
    "partly-placed is raised at once": (
        "P7",
        edit(job_escalations.partly_placed, " + span(ctx.resolved.launch_limit)", ""),
    ),
    "partly-placed is never raised": ("P7", edit(job_escalations.partly_placed, "if since and", "if False and")),
    "partly-placed stays when every rank has a node": (
        "P7",
        edit(placement.follow, "ctx.record.submissions[-1].placement = None", "pass"),
    ),
}
MISSING_PEERS = {
    "a peer with no node is not the cause": (
        "P11",
        edit(losses.missing_peer, "if waited or (placed_at", "if False and (placed_at"),
    ),
    "a peer that has not started is not the cause": ("P11", edit(losses.missing_peer, "elif waited", "elif False")),
    "a peer that got the node of the rank that exited was not missing": (
        "P11",
        edit(losses.missing_peer, "placed_at >= at", "False"),
    ),
    "a job is Running while a rank waits": ("P7", edit(phases._executing, " and not behind", "")),
}
SILENT_RANKS = {
    "a hang is final at once": ("P11", edit(executions._may_be_an_effect, ', "hung")', ",)")),
    "a time limit is final at once": ("P11", edit(executions._may_be_an_effect, '== "time-limit"', '== ""')),
    "a memory kill does not take the place of a hang": (
        "P11",
        edit(executions._takes_its_place, '== "out-of-memory"', '== ""'),
    ),
    "a pause counts towards the time limit": (
        "P4",
        edit(losses.time_deadline, "obj.suspended_for for", "timedelta() for"),
    ),
    "a time limit ends during a pause": ("P4", edit(losses.time_deadline, "any(obj.suspended ", "any(False ")),
    "a pause counts as a hang": ("P4", edit(losses._hung, "ctx.now if obj.suspended else ", "")),
}
CRASH_LOOPS = {
    "quick losses do not back off": ("P11", edit(policy._backoff, "streak > 1", "False")),
    "quick losses back off too soon": ("P11", edit(policy._backoff, "streak - 2", "streak + 1")),
    "the default backoff has no ceiling": ("P11", edit(policy._backoff, ", _LONGEST_BACKOFF", ", timedelta.max")),
    "a long execution does not end a crash loop": ("P11", edit(policy._end_streak_unless_quick, "= 0", "+= 0")),
    "ended objects are never deleted": ("P11", edit(cleanup.delete_old, "if old and", "if False and")),
    "one execution too few keeps its objects": ("P9", edit(cleanup.delete_old, "attempt) < (", "attempt) <= (")),
}
REFUSALS = {
    "a grown job that is refused fails": (
        "P11",
        edit(policy.holds_if_refused, "planned if planned and", "planned if False and"),
    ),
    "a refusal holds a job that the rule did not grow": (
        "P11",
        edit(policy.holds_if_refused, "planned.rule.grow and ", ""),
    ),
    "refused submissions push out the one that ran last": (
        "P7",
        edit(compaction.fold, " and not _ran_last(record, submission, attempt)", ""),
    ),
}
PARTIAL_CREATES = {
    "jitter shortens a wait": (
        "P11",
        edit(submissions._schedule_retry, "wait = jittered(", "wait = 2 * wait - jittered("),
    ),
}
CULPRITS = {
    "the rank that exits first is blamed": ("P4", edit(blame.blame_exit, "if not others:", "if True:")),
    "a victim is blamed if no culprit is found": (
        "P4",
        edit(blame.blame_exit, ', "each rank that failed was only missing a peer"', ""),
    ),
    "a loss is not looked at again once the ranks have ended": (
        "P4",
        lambda monkeypatch: monkeypatch.setattr(diagnosis, "review", lambda ctx, execution, loss: loss),
    ),
    "the culprit is stopped before it can print": (
        "P11",
        lambda monkeypatch: monkeypatch.setattr(executions, "_TIME_FOR_THE_CULPRIT", timedelta()),
    ),
    "the backend's signatures are not used": ("P4", edit(Site.resolve, "list(self.signatures)", "[]")),
    "reasons have no precedence": ("P11", edit(rules.covering, "bool(it.rule.reasons)", "False")),
}
EXPIRY = {
    "a job is deleted while a dependent needs it": (
        "P9",
        lambda monkeypatch: monkeypatch.setattr(expiry.Need, "is_for", lambda need, ref: False),
    ),
    "a job is deleted with an open escalation": ("P7", edit(expiry._obstacle, "if escalation.open]", "if False]")),
    "a job is deleted early": ("P9", edit(expiry.review, "if ctx.reached(due):", "if True:")),
    "nothing wakes a job for its deletion": ("P7", edit(expiry.review, "ctx.reached(due)", "ctx.now >= due")),
}


def same_step_refills(monkeypatch):
    def refill(ctx):
        for budget in ctx.record.budgets if policy.awaits_rule(ctx) and ctx.record.executions[-1].checkpoint else ():
            budget.spent *= not ctx.plan.rules[budget.rule].rule.refill

    afterwards(monkeypatch, progress, "note", refill)


REFILLS = {
    "nothing refills a budget": ("P11", edit(refills.review, "if counted or", "if True or")),
    "a rule without refill is refilled": ("P5", edit(refills.review, "planned.effective.refill and ", "")),
    "the same step refills a budget again": ("P5", same_step_refills),
    "a step that is learnt late wipes out the loss that followed it": (
        "P5",
        edit(refills._losses_since, "-1 if undecided else None", "first"),
    ),
    "a spent budget does not wait for a step on TERM": (
        "P11",
        lambda monkeypatch: monkeypatch.setattr(refills, "may_yet_refill", lambda ctx, execution: False),
    ),
    "progress is written every few seconds": (
        "P9",
        lambda monkeypatch: monkeypatch.setattr(progress, "PERIOD", timedelta(seconds=5)),
    ),
    "work before a checkpoint counts as lost": ("P4", edit(spans._run, "execution.kept_until or start", "start")),
    "lost work counts as kept": ("P4", edit(spans._run, 'yield "lost"', 'yield "kept"')),
    "folding forgets time": ("P4", edit(usage.fold, ", *filter(None, [folded.usage])", "")),
    "a silent node is not avoided": (
        "P11",
        lambda monkeypatch: monkeypatch.setattr(silence, "to_avoid", lambda ctx: []),
    ),
}
MOVES = {
    "every resubmit falls back": ("P2", edit(policy.apply, " if rule.fall_back else None", "")),
    "a spent rule does not fall back": ("P11", edit(policy.apply, "following is None", "True")),
    "the last fallback is never taken": ("P11", edit(places.next_fallback, ") :]", ") : -1]")),
    "a move renews every budget": ("P5", edit(moves.arrive, "in record.budgets if", "in () if")),
    "a move renews no budget": ("P11", edit(moves.arrive, '!= "fall-back"', '!= ""')),
    "a fallback's fields are not sent": ("P11", edit(places.spec_for, "if fallback else spec", "if False else spec")),
    "avoided nodes are named to another scheduler": (
        "P11",
        edit(recovery._successor, "there.backend.shares_scheduler(here.backend)", "True"),
    ),
    "a fallback outside Kubernetes gets no finalizer": ("P1", edit(decide._start, ".addresses", ".addresses[:1]")),
    "an object is acted on through the latest backend": (
        "P8",
        edit(JobHandler._backend, "target.submission or 1", "10**6"),
    ),
    "a job leaves a backend that does not answer, with nothing to fence it": (
        "P2",
        edit(moves.needed, '!= "isolated"', '== ""'),
    ),
    "a job always waits for the backend that it leaves": (
        "P11",
        edit(moves.awaited_answer, "leaves(ctx.record, recovery)", "False"),
    ),
    "a job leaves a backend as soon as calls fail": ("P11", edit(moves.awaited_answer, ".since + _PATIENCE", ".since")),
    "a place is cleared while something runs there": (
        "P7",
        edit(moves.note_cleared, "not (alive or unaccounted)", "True"),
    ),
    "what was left behind is not stopped": (
        "P11",
        edit(
            cleanup.stop_unwanted,
            "if obj.alive and",
            "if obj.submission >= max([0, *(m.submission for m in ctx.record.moves)]) and obj.alive and",
        ),
    ),
    "another backend's object is called foreign": ("P7", edit(finder._foreign, "not in known", "not in ()")),
}
# Each kind of fault, with the theme whose seeds are tried first. That only saves time.
KINDS = [
    ({plant.__name__.replace("_", " "): (promise, plant) for promise, plant in PATCHED}, scenario.ANYTHING),
    (CLEAN_EXITS, scenario.GROWTH),
    (UNSEEN_RANKS, scenario.PEERS),
    (RULES, scenario.GROWTH),
    (REQUESTS, scenario.GROWTH),
    (CAUSES, scenario.PEERS),
    (WAITING, scenario.SLOW_STOPS),
    (NATIVE_RERUNS, scenario.NATIVE_RERUNS),
    (STALE_RECORDS, scenario.STALE_OPERATOR),
    (FAILING_CALLS, scenario.OUTAGES),
    (LATER_RECORDS, scenario.LATER_RELEASE),
    (GANGS, scenario.GANGS),
    (MISSING_PEERS, scenario.MISSING_PEERS),
    (SILENT_RANKS, scenario.SILENT_RANKS),
    (CRASH_LOOPS, scenario.CRASH_LOOPS),
    (REFUSALS, scenario.OUTGROWN),
    (PARTIAL_CREATES, scenario.GANGS),
    (CULPRITS, scenario.CULPRITS),
    (EXPIRY, scenario.ANYTHING),
    (REFILLS, scenario.REFILLS),
    (MOVES, scenario.LEFTOVERS),
]
PLANTED = {name: (*fault, theme) for faults, theme in KINDS for name, fault in faults.items()}


@pytest.mark.parametrize(("promise", "plant", "theme"), PLANTED.values(), ids=PLANTED)
def test_the_fixed_seeds_report_a_planted_fault_as_the_promise_that_it_breaks(promise, plant, theme, monkeypatch):
    plant(monkeypatch)
    moving = theme is scenario.LEFTOVERS
    for seed in sorted(
        CI_SEEDS, key=lambda n: (scenario.theme_of(n) is not theme, scenario.has_fallbacks(n) != moving)
    ):
        if failures := run_seeds([seed]).failures:
            assert failures[0].startswith(f"seed {seed} breaks {promise}:")
            assert failures[0].endswith(f"make simulate SEED={seed}")
            return
    pytest.fail("no seed found the fault")
