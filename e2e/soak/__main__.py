"""`make soak [FAULTS=n] [SEED=n] [STEPS=n]`."""

import json
import sys
from collections import Counter

from harness.stage import stage
from slurm.site import Site
from soak.lost_time import by_journal, by_status
from soak.run import Soak
from soak.verdict import broken_promises, moves_with_a_checkpoint

TOLERANCE = 0.05
FEATURES = "fallbacks url gang nodeSilentAfter refill reasons hangTimeout upload ttlAfterFinished".split()  # noqa: SIM905


def main(count, seed, most_steps):
    with stage(nodes=3) as on:
        on.kube.sandbox.add_torch()
        on.kube.sandbox.add_s3()
        site = Site(on.kube)
        soak = Soak(on.space, on.operator, seed, most_steps, site)
        for number, fault in enumerate(soak.schedule(count), 1):
            print(f"{number}: {fault}", flush=True)
            soak.inject(fault)
        cases = soak.cases()
        site.clear()
        log = on.operator.log.read_text()

    ends = [case.statuses[-1] for case in cases.values()]
    print(f"Seed {seed}. Faults: {dict(soak.faults)}")
    print(f"Jobs: {dict(Counter(status['phase'] for status in ends))}")
    print(f"Executions: {dict(Counter(e.get('cause') for case in cases.values() for e in case.executions))}")
    attempts = [a for status in ends for submission in status["submissions"] for a in submission["attempts"]]
    print(f"Attempts on record: {dict(Counter(attempt['state'] for attempt in attempts))}")
    print(f"Failures: {dict(Counter(e['id'] for status in ends for e in status.get('escalations', ())))}")
    print(f"Jobs with: {dict(Counter(feature for case in cases.values() for feature in features(case.spec)))}")
    moved = moves_with_a_checkpoint(cases.values())
    print(f"Jobs that moved and resumed at: {dict(moved)}")
    verdicts = {name: faults for name, case in cases.items() if (faults := broken_promises(case))}
    for name, faults in verdicts.items():
        print(name, *faults, *cases[name].journal, json.dumps(cases[name].statuses[-1], indent=1), sep="\n")
    if "Traceback" in log:
        sys.exit(f"The operator raised:\n{log[log.index('Traceback') :][:5000]}")
    if verdicts:
        sys.exit(f"{len(verdicts)} jobs had a promise broken.")
    print("No promise was broken.")
    if unused := [fallback for fallback in ("on-demand", "campus") if not moved[fallback]]:
        sys.exit(f"No job took a checkpoint to {' or '.join(unused)}, so that is untested. Use more faults.")
    compare_lost_time("jobs that no partition reached", [case for case in cases.values() if not case.cut_off])
    reported, true = compare_lost_time("all jobs", cases.values())
    if abs(reported - true) > TOLERANCE * true:
        sys.exit(f"They differ by more than {TOLERANCE:.0%}.")


def features(spec):
    used = {*spec, *spec["checkpoint"], *(key for rule in spec["policy"]["rules"] for key in rule)}
    return [feature for feature in FEATURES if feature in used]


def compare_lost_time(which, cases):
    reported, true = sum(map(by_status, cases)), sum(map(by_journal, cases))
    worst = max((abs(by_status(case) - by_journal(case)) for case in cases), default=0)
    print(f"Lost by {which}: {reported} s by status, {true:.0f} s by the journals; one job is off by {worst:.1f} s.")
    return reported, true


main(*map(int, sys.argv[1:]))
