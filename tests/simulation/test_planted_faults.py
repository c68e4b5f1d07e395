"""A simulator that finds nothing proves nothing. Each fault here is planted in the real code, and must be found."""

from dataclasses import replace

import pytest

from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job import cleanup, executions, outcome, policy, submissions
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.effects import Create, Open, Stop
from simulation.campaign import run_seeds


def afterwards(monkeypatch, module, name, fault):
    """Runs `fault` after each call of the real function, with the same arguments."""
    real = getattr(module, name)

    def faulty(*arguments):
        real(*arguments)
        fault(*arguments)

    monkeypatch.setattr(module, name, faulty)


def create_before_the_plan_is_stored(monkeypatch):
    real = JobHandler.decide

    def decide(job, record, *seen):
        decision = real(job, record, *seen)
        return replace(decision, record=record) if decision.record.submissions and not record.plan else decision

    async def create(self, stored, effect, receipts):
        if isinstance(effect, Create):
            await self._handler._backends.connect(effect.request.resolved.backend).create(effect.request)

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
            if execution.cause == "node-lost" and all(end and end.cause == "none" for end in ends or [None]):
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


PLANTED = [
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


@pytest.mark.parametrize(("promise", "plant"), PLANTED, ids=[f"{p}-{plant.__name__}" for p, plant in PLANTED])
def test_a_planted_fault_is_reported_as_the_promise_that_it_breaks(promise, plant, monkeypatch):
    plant(monkeypatch)
    for seed in range(1000):
        if failures := run_seeds([seed]).failures:
            assert failures[0].startswith(f"seed {seed} breaks {promise}:")
            assert failures[0].endswith(f"make simulate SEED={seed}")
            return
    pytest.fail("no seed found the fault")
