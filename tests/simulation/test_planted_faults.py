"""A simulator that finds nothing proves nothing. Each fault here is planted in the real code, and must be found."""

from dataclasses import replace

import pytest

from dispatch_operator.controller import loop
from dispatch_operator.controller.loop import Loop
from dispatch_operator.core import cleanup, outcome, recovery, running, submitting
from dispatch_operator.core.effects import Announce, Create, Open, Stop
from dispatch_operator.core.turn import Turn
from simulation.campaign import run_seeds


def afterwards(monkeypatch, module, name, fault):
    """Runs `fault` after each call of the real function, with the same arguments."""
    real = getattr(module, name)

    def faulty(*arguments):
        real(*arguments)
        fault(*arguments)

    monkeypatch.setattr(module, name, faulty)


def create_before_the_plan_is_stored(monkeypatch):
    real = loop.decide

    def decide(job, record, *seen):
        decision = real(job, record, *seen)
        return replace(decision, record=record) if decision.record.submissions and not record.plan else decision

    async def create(self, stored, record, effect, receipts):
        if isinstance(effect, Create):
            await self._backends.connect(effect.request.resolved.backend).create(effect.request)

    monkeypatch.setattr(loop, "decide", decide)
    monkeypatch.setattr(Loop, "_act", create)


def open_whatever_bears_the_jobs_labels(monkeypatch):
    def open_all(turn):
        turn.effects[:0] = [Open(own) for own in turn.found.objects if own.gated and own.submission]

    afterwards(monkeypatch, running, "follow", open_all)


def give_a_restart_the_old_epoch(monkeypatch):
    def reuse(turn, submission, *_cause):
        for index, effect in enumerate(turn.effects):
            if isinstance(effect, Create):
                turn.effects[index] = Create(replace(effect.request, epoch=submission.number * 1_000_000))

    afterwards(monkeypatch, submitting, "submit", reuse)


def let_a_late_success_count(monkeypatch):
    def revise(turn):
        for execution in turn.record.executions:
            ends = [own.end for own in turn.found.objects if own.submission == execution.submission]
            if execution.cause == "node-lost" and all(end and end.cause == "none" for end in ends or [None]):
                execution.cause = "none"

    afterwards(monkeypatch, running, "catch_up", revise)


def forget_to_spend_budget(monkeypatch):
    monkeypatch.setattr(recovery, "_charge", lambda turn, planned: None)


def write_a_failure_without_its_escalation(monkeypatch):
    monkeypatch.setattr(
        outcome, "fail", lambda turn, cause, detail, _=None: outcome.finish(turn, "failed", cause, detail)
    )


def set_no_timer_for_a_holds_deadline(monkeypatch):
    real = Turn.reached

    def reached(turn, deadline):
        hold = turn.record.hold
        return turn.now >= deadline if hold and deadline == hold.deadline else real(turn, deadline)

    monkeypatch.setattr(Turn, "reached", reached)


def stop_foreign_objects(monkeypatch):
    def stop_strangers(turn):
        turn.effects += [Stop(found) for found in turn.found.objects if found.submission is None]

    afterwards(monkeypatch, cleanup, "stop_unwanted", stop_strangers)


def remember_events_only_in_memory(monkeypatch):
    real = Loop._act

    async def act(self, stored, record, effect, receipts):
        told = vars(self).setdefault("told", set())
        if not isinstance(effect, Announce):
            await real(self, stored, record, effect, receipts)
        elif (stored.job.ref, effect.key) not in told:
            await self._store.announce(stored.job.ref, effect)
            told.add((stored.job.ref, effect.key))

    monkeypatch.setattr(Loop, "_act", act)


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
