"""The fixed seeds keep every promise, reach everything that there is to reach, and replay exactly."""

import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from dispatch_operator.api.escalation import EscalationKind
from dispatch_operator.api.vocabulary import Action, AnswerAction, Cause
from simulation.campaign import CI_SEEDS, run_seeds
from simulation.scenario import FAULTS, MOVE_FAULTS, REFILLS

CASES = {
    "escalation": set(get_args(EscalationKind)) - {"jobs"},
    "action": (*get_args(Action), "native-rerun", "impossible"),
    "rule": ("reason", "reason-and-code"),
    "blame": ("culprit", "nobody"),
    "budget": (
        *("spent-and-failed", "spent-and-held", "spent-with-refill", "refilled", "refilled-late"),
        *("spent-and-moved", "spent-natively-and-moved", "spent-at-the-last", "renewed"),
    ),
    "move": ("same-backend", "same-scheduler", "other-scheduler", "back", "refused"),
    "fall-back": ("moved", "at-the-last", "released"),
    "left-behind": ("waited-for", "without-an-answer", "passed-over"),
    "gone-node": ("forgotten", "no-restart", "avoided-in-vain"),
    "progress": ("written",),
    "usage": ("lost", "lost-and-folded"),
    "request": ("memory", "time_limit", "avoid_nodes", "same_nodes", "silent_node"),
    "outranked": ("non-zero-exit", "hung", "time-limit"),
    "missing-peer": [f"{a} for {b}" for a in ("no-capacity", "launch-failed") for b in ("non-zero-exit", "time-limit")],
    "gang": ("placed", "given-back", "given-back-again", "placed-after-giving-back", "out-of-time"),
    "partly-placed": ("gang", "no-gang"),
    "after-a-pause": ("hung", "time-limit"),
    "default-backoff": ("growing", "longest"),
    "refusal": ("held", "released"),
    "unreachable": ("again", "after-a-restart"),
    "repaired": ("plan", "value"),
    "cancelled": ("plan", "value"),
    "cause": get_args(Cause),
    "fault": {*FAULTS, *MOVE_FAULTS, *REFILLS.rates},
    "applied": get_args(AnswerAction),
    "ignored": get_args(AnswerAction),
    "checkpoint": ("resumed", "published-late", "warned-at-rerun", "warned-at-success"),
    "zombie": ("late-success", "late-start", "late-rerun"),
    "objects": ("listed", "digest", "deleted"),
    "record": ("folded",),
    "expiry": ("deleted", "deleted-after-ack", "deleted-after-its-dependent", "kept-for-an-escalation"),
    "job": ("after", "made-again"),
}


def test_the_fixed_seeds_break_no_promise_and_reach_every_escalation_action_cause_and_fault():
    # The last has a peer that has not started at the time limit.
    tally = run_seeds([*CI_SEEDS, 983])
    if tally.failures:
        pytest.fail("\n".join(tally.failures), pytrace=False)
    assert [(group, name) for group, names in CASES.items() for name in names if not tally.coverage[group, name]] == []


def test_seeds_past_those_that_reach_a_rare_case_break_no_promise():
    """Mostly what the operator sees late or never: a start, a step, an exit, or the end of a suspension."""
    seeds = [1089, 3175, 2575, 4214, 13760, 15668, 23995, 32196, 41772, 53674, 94554, 106985, 137722]
    assert not run_seeds(seeds).failures


def test_a_seed_replays_line_for_line_in_another_process():
    def trace(hash_seed):
        replays = "from simulation.__main__ import replay\nfor seed in range(25): replay(seed)"
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", replays], env=environment, text=True)

    first = trace("1")
    assert first.count("breaks no promise") == 25
    assert first == trace("2")
