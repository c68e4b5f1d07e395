"""The time that one training loses to one schedule of faults, as a DispatchJob and as each of the Jobs."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench.cuts import SECONDS_APART, Cuts, open_to_round, placement
from bench.figures import ROUNDS, show
from bench.peers import PEERS, POLICY, fail_evicted_pods, listing
from bench.training import SAVE_EVERY, Training
from harness.stage import stage
from harness.waiting import until

SEED = 1
# One of each. A Job's backoff doubles with every fault, so a longer schedule would measure little else.
KINDS = "a crash", "an eviction", "an outage", "a dead node"
OUTAGE_SECONDS, LOAD_SECONDS = 60, 10
_STEPS_TO_SETTLE = 6


class Fault(NamedTuple):
    kind: str
    rank: int
    phase: int
    """Steps since the last checkpoint. A cut strikes all sides at once, so it has no rank or phase of its own."""


def schedule(seed):
    chance = random.Random(seed)
    kinds = chance.sample(KINDS, len(KINDS))
    return [Fault(kind, chance.randrange(2), chance.randrange(SAVE_EVERY - 1)) for kind in kinds]


def faults():
    planned = schedule(SEED)
    print("The schedule:", ", ".join(fault.kind for fault in planned), flush=True)
    with stage(nodes=2 * ROUNDS + 2, default_timings=True) as on:
        on.kube.sandbox.add_torch()
        nodes, cuts = on.kube.sandbox.nodes, Cuts(on.kube.sandbox)
        running = [_Round(on.space, cuts, n, own=nodes[2 * n : 2 * n + 2], spare=nodes[-2:]) for n in range(ROUNDS)]

        def run(number):
            # As far apart as their cuts must be, so that the rounds seldom start PyTorch at the same time.
            time.sleep(number * SECONDS_APART)
            return [running[number].suffer(fault) for fault in planned]

        with ThreadPoolExecutor(ROUNDS) as pool:
            rounds = list(pool.map(run, range(ROUNDS)))
    for peer in PEERS:
        totals = [[sum(lost[side] for lost in losses) for side in (None, peer.key)] for losses in rounds]
        show("Time lost", "s", peer.title, totals)
        for at, fault in enumerate(planned):
            show(f"  to {fault.kind}", "s", "the Job", [(losses[at][None], losses[at][peer.key]) for losses in rounds])


class _Round:
    """All sides have a rank on each of two nodes. After a cut, a spare takes that node's place."""

    def __init__(self, space, cuts, number, own, spare):
        self._space, self._kube, self._cuts, self._number = space, space.kube, cuts, number
        self._to_cut_off = list(zip(own, spare, strict=True))
        open_to_round(self._kube, number, *own)
        self._sides = {
            peer and peer.key: Training(space, number, peer, placement(number, *own), LOAD_SECONDS)
            for peer in (*PEERS, None)
        }
        for training in self._sides.values():
            training.await_steps(_STEPS_TO_SETTLE)

    def suffer(self, fault):
        """The seconds that each side loses. It returns once all train again, so each side meets every fault."""
        before, began = {side: training.delay() for side, training in self._sides.items()}, time.time()
        if fault.kind in ("a crash", "an eviction"):
            for training in self._sides.values():
                training.await_phase(fault.phase)
                (training.crash if fault.kind == "a crash" else training.evict)(fault.rank)
        else:
            self._cut_off(comes_back=fault.kind == "an outage")
        for training in self._sides.values():
            training.await_steps(_STEPS_TO_SETTLE, since=began)
        lost = {side: training.delay() - before[side] for side, training in self._sides.items()}
        late = {side: " (slow to load)" * bool(one.journal("late", began)) for side, one in self._sides.items()}
        each = ", ".join(f"{side or 'ours'} {seconds:.1f} s{late[side]}" for side, seconds in lost.items())
        print(f"Round {self._number + 1} lost to {fault.kind}: {each}", flush=True)
        return lost

    def _cut_off(self, *, comes_back):
        node, spare = self._to_cut_off.pop(0)
        for training in self._sides.values():
            assert node in [pod["spec"]["nodeName"] for pod in training.running_pods()], listing(self._space)
        open_to_round(self._kube, self._number, spare)
        cut_at = self._cuts.cut_off(node)

        def all_train_again():
            fail_evicted_pods(self._space, self._sides[POLICY.key].name, node)
            return all(training.steps(since=cut_at) for training in self._sides.values())

        try:
            if comes_back:
                time.sleep(OUTAGE_SECONDS)
            else:
                until(all_train_again, f"all to leave {node}", 600, lambda: listing(self._space))
            open_to_round(self._kube, self._number, node, is_open=False)
        finally:
            self._kube.sandbox.heal(node)
