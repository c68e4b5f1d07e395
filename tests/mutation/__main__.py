"""The command line: tests a seeded sample of the mutants, and prints those that survive."""

import argparse
import importlib
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random

from mutation.mutants import all_mutants
from mutation.stages import EARLY_SIMULATOR, first_failure

# Imported once, before forking, as that takes longer than killing most mutants.
_LIBRARIES = ("aiohttp", "hypothesis.strategies", "kubernetes", "pydantic.main", "yaml")


def share(survivors, tested):
    return f"{survivors} of {tested} ({survivors / tested:.0%})" if tested else "none tested"


def main():
    parser = argparse.ArgumentParser(prog="python -m mutation", description="Runs cosmic-ray's mutants of core.")
    parser.add_argument("--mutants", type=int, default=200, help="how many to test (default: 200)")
    parser.add_argument("--seed", type=int, default=1, help="fixes the order in which they are drawn (default: 1)")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use (default: 1)")
    parser.add_argument("--thorough", action="store_true", help="run the slow stages too")
    parser.add_argument("--only", type=int, nargs="+", help="test just the mutants with these numbers in the sample")
    options = parser.parse_args()
    mutants = list(all_mutants())
    Random(options.seed).shuffle(mutants)
    numbers = options.only or range(1, options.mutants + 1)
    sample, failed_at = [mutants[number - 1] for number in numbers if 0 < number <= len(mutants)], {}
    print(f"Testing {len(sample)} of {len(mutants)} mutants", flush=True)
    for name in _LIBRARIES:
        importlib.import_module(name)
    with ProcessPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(first_failure, thorough=options.thorough), [None, *sample])
        if stage := next(results)[0]:
            pool.shutdown(cancel_futures=True)
            sys.exit(f"Even without a mutant, this fails: {stage}")
        for mutant, (stage, hung, lines) in zip(sample, results, strict=True):
            failed_at[mutant] = stage
            verdict = f"{'hangs in' if hung else 'killed by'} {stage}" if stage else "SURVIVES"
            print(f"{mutants.index(mutant) + 1} {mutant}: {verdict}", *lines, sep="\n    ", flush=True)
    of_jobs = [stage for mutant, stage in failed_at.items() if mutant.folder == "job"]
    print("Survive:", share(list(failed_at.values()).count(None), len(sample)))
    print(
        f"Of core/job, survive {EARLY_SIMULATOR}:", share(len(of_jobs) - of_jobs.count(EARLY_SIMULATOR), len(of_jobs))
    )


if __name__ == "__main__":
    main()
