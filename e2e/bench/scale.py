"""What many stored jobs cost, and how much a backlog in one namespace delays a job in another."""

import asyncio
import time
from statistics import median

from bench.copies import store_copies
from bench.figures import ROUNDS, show, timed
from bench.load import applying, connected, for_each, ours, seconds_to_pods
from bench.opening import latencies
from dispatch_operator.controller.clock import now
from dispatch_operator.core.context import timestamp
from harness.stage import stage
from harness.waiting import until

BURST = 300
BACKLOG = 5000


def scale(sizes=(10_000, 50_000), few=1000, unfinished=1000):
    with stage() as on:
        _run_jobs(on, few - BURST * ROUNDS)
        settled = on.kube.items(on.space.jobs, limit=1)[0]
        few_lives, few_restarts, few_memory = _measure(on)
        print(f"Peak memory with {few:,} jobs: {few_memory:.0f} MB", flush=True)
        seconds_to_pods(on.space, unfinished, applying(on.space, ours))
        for size in sizes:
            _await_rest(on)
            on.operator.kill()
            store_copies(on.space, settled, size - BURST * ROUNDS - 1 - _count(on, on.space.jobs))
            _restart(on)
            lives, restarts, memory = _measure(on)
            for position, what in enumerate(("Time", "The operator's CPU time")):
                pairs = [(late[position], early[position]) for late, early in zip(lives, few_lives, strict=True)]
                show(f"{what} for a job's whole life, with {size:,} on record", "ms", f"with {few:,}", pairs)
            for position, what in enumerate(("a new job's ungated pod", "that and the end of the listing")):
                pairs = [(late[position], early[position]) for late, early in zip(restarts, few_restarts, strict=True)]
                show(f"From a restart to {what}, with {size:,}", "s", f"with {few:,}", pairs)
            stored = f"{_count(on, on.space.jobs):,} jobs and {_count(on, f'{on.space.core}/pods'):,} pods"
            print(f"Peak memory with {stored}, {unfinished:,} of them unfinished: {memory:.0f} MB", flush=True)


def fairness():
    async def create_backlog():
        async with connected(on.kube) as client:
            await for_each(BACKLOG, lambda name: client.send("POST", *ours(on.space, name)))

    with stage() as on:
        on.operator.restart("--namespace", on.other.name)
        idle = [median(latencies(on.other, ours, samples=10)) for _ in range(ROUNDS)]
        on.operator.kill()
        asyncio.run(create_backlog())
        on.operator.start("--namespace", on.other.name)
        latencies(on.other, ours, samples=1)
        crowded = [median(latencies(on.other, ours, samples=10)) for _ in range(ROUNDS)]
        on.operator.kill()
        waiting = BACKLOG - len(on.space.pods())
    pairs = list(zip(crowded, idle, strict=True))
    show(f"One job while another namespace has {BACKLOG} to submit", "ms", "on an idle cluster", pairs)
    print(f"{waiting} of those were still waiting afterwards")


def _measure(on):
    """The costs of a job's life, the restarts' times, and the highest peak of memory before and after them."""
    _await_rest(on)
    lives = [_run_jobs(on, BURST) for _ in range(ROUNDS)]
    before = on.operator.peak_megabytes
    restarts = [_restart(on) for _ in range(ROUNDS)]
    _await_rest(on)
    return lives, restarts, max(before, on.operator.peak_megabytes)


def _await_rest(on):
    """Until the operator has looked at every stored job."""
    before = -1
    while on.operator.cpu_seconds - before > 0.02:
        before = on.operator.cpu_seconds
        time.sleep(1)


def _count(on, path):
    return 1 + on.kube.call("GET", path, limit=1)["metadata"]["remainingItemCount"]


def _run_jobs(on, count):
    """Runs jobs until their pods are released. Returns the time and the operator's CPU time for each, in ms."""

    async def succeed(client, pod):
        ended = {"exitCode": 0, "reason": "Completed", "startedAt": timestamp(now()), "finishedAt": timestamp(now())}
        main = {"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": "Succeeded", "containerStatuses": [main | {"state": {"terminated": ended}}]}
        await client.send("PATCH", f"{on.space.core}/pods/{pod['metadata']['name']}/status", {"status": status})

    def released(pod):
        return not pod["metadata"].get("finalizers")

    before = on.operator.cpu_seconds
    seconds = seconds_to_pods(on.space, count, applying(on.space, ours), done=released, react=succeed)
    return seconds / count * 1000, (on.operator.cpu_seconds - before) / count * 1000


def _restart(on):
    """Seconds until a new job is opened, and until the stored ones are listed, so that work on them goes on.

    Not until it has ended: a success takes a fixed time to confirm, which would pull the ratios towards 1.
    """
    on.operator.kill()
    listings, began = on.operator.log.read_text().count("Listed "), time.monotonic()
    new_job = timed(lambda: (on.operator.start(), seconds_to_pods(on.space, 1, applying(on.space, ours))))
    until(lambda: on.operator.log.read_text().count("Listed ") > listings, "the listing", 600)
    return new_job, time.monotonic() - began
