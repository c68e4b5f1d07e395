"""The command line: many seeds in bulk, or one with its trace."""

import argparse
import gc
import logging
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count, groupby, islice

from simulation.campaign import Tally, run_seeds
from simulation.scenario import has_fallbacks
from simulation.timeline import BrokenPromise
from simulation.world import World

_BATCH = 250


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def replay(seed):
    try:
        World(seed, trace=print).run()
    except BrokenPromise as broken:
        if broken.__cause__:
            sys.excepthook(type(broken.__cause__), broken.__cause__, broken.__cause__.__traceback__)
        print(f"seed {seed} breaks {broken}")
        return 1
    print(f"seed {seed} breaks no promise")
    return 0


def campaign(seeds, jobs):
    began, total = time.monotonic(), Tally()
    # A run makes many short-lived objects, and collecting after every few hundred costs a tenth of the time.
    with ProcessPoolExecutor(jobs, initializer=gc.set_threshold, initargs=(50_000,)) as pool:
        batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
        for number, (batch, tally) in enumerate(zip(batches, pool.map(run_seeds, batches), strict=True)):
            total.coverage += tally.coverage
            total.failures += tally.failures
            for failure in tally.failures:
                print(failure, flush=True)
            done = f"{number * _BATCH + len(batch)} seeds in {time.monotonic() - began:.0f} s"
            print(f"{done}, {len(total.failures)} failed; to resume: --first {batch[-1] + 1}", file=sys.stderr)
    print("Seeds that reached each case:")
    for group, counts in groupby(sorted(total.coverage.items()), key=lambda item: item[0][0]):
        print(f"  {group}: {', '.join(f'{name} {reached}' for (_, name), reached in counts)}")
    took = time.monotonic() - began
    print(f"{len(seeds)} seeds from {seeds[0]} to {seeds[-1]} in {took:.0f} s: {len(total.failures)} broke a promise")
    return 1 if total.failures else 0


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description="Attacks the promises P1 to P11.")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seeds", type=positive, default=1000, help="how many seeds to run (default: 1000)")
    which.add_argument("--seed", type=int, help="replay this seed, with its trace")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--jobs", type=positive, default=1, help="how many processes to use (default: 1)")
    parser.add_argument("--fallbacks", action="store_true", help="skip the seeds that have only one backend")
    options = parser.parse_args()
    # The operator warns of the faults that it is given.
    logging.disable(logging.WARNING)
    if options.seed is not None:
        return replay(options.seed)
    seeds = (seed for seed in count(options.first) if has_fallbacks(seed) or not options.fallbacks)
    return campaign(list(islice(seeds, options.seeds)), options.jobs)


if __name__ == "__main__":
    sys.exit(main())
