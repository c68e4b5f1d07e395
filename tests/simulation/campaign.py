"""Runs many seeds, and says how to replay those that fail."""

from collections import Counter
from dataclasses import dataclass, field

from simulation.timeline import BrokenPromise
from simulation.world import World

CI_SEEDS = range(600)


@dataclass
class Tally:
    coverage: Counter = field(default_factory=Counter)
    """For each thing that can happen, in how many seeds it did."""
    failures: list = field(default_factory=list)


def run_seeds(seeds):
    tally = Tally()
    for seed in seeds:
        try:
            tally.coverage.update(World(seed).run().keys())
        except BrokenPromise as broken:
            tally.failures.append(f"seed {seed} breaks {broken}\n  replay: make simulate SEED={seed}")
    return tally
