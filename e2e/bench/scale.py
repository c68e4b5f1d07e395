"""What 10,000 stored jobs cost, and how much a backlog in one namespace delays a job in another."""

import asyncio
from statistics import median

from bench.figures import ROUNDS, show, timed
from bench.load import applying, connected, for_each, ours, seconds_to_pods
from bench.opening import latencies
from dispatch_operator.controller.queue import now
from dispatch_operator.core.context import timestamp
from harness.stage import stage

BURST = 300
BACKLOG = 5000


def scale():
    with stage() as on:
        _run_jobs(on, 1000 - BURST * ROUNDS)
        few = [_run_jobs(on, BURST) for _ in range(ROUNDS)]
        few_restarts = [_restart(on) for _ in range(ROUNDS)]
        few_memory = on.operator.peak_megabytes

        seconds_to_pods(on.space, 1000, applying(on.space, ours))
        for count in (*[1000] * 7, 1000 - BURST * ROUNDS):
            _run_jobs(on, count)
        many = [_run_jobs(on, BURST) for _ in range(ROUNDS)]
        memory = [on.operator.peak_megabytes]
        many_restarts = [_restart(on) for _ in range(ROUNDS)]
        # Once these have run, the operator has also processed the first listing of each watch.
        _run_jobs(on, 1000)
        memory.append(on.operator.peak_megabytes)

    for position, what in enumerate(("Time", "The operator's CPU time")):
        pairs = [(late[position], early[position]) for late, early in zip(many, few, strict=True)]
        show(f"{what} for a job's whole life, with 10,000 on record", "ms", "with 1,000", pairs)
    restarts = list(zip(many_restarts, few_restarts, strict=True))
    show("From a restart to a new job's released pod, with 10,000", "s", "with 1,000", restarts)
    print(f"Peak memory with 10,000 jobs, 1,000 of them open: {memory[0]:.0f} MB; after a restart: {memory[1]:.0f} MB")
    print(f"Peak memory with 1,000, after a restart: {few_memory:.0f} MB")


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
    on.operator.kill()
    return timed(lambda: (on.operator.start(), _run_jobs(on, 1)))
