"""From apply to an ungated pod: against the Job controller, and against the API server's own pace."""

import json
import time
from statistics import quantiles

from bench.figures import ROUNDS, show
from bench.load import applying, ours, seconds_to_pods, stock
from harness.operator import Operator
from harness.proxy import Proxy
from harness.stage import stage
from harness.waiting import until

JOBS = 500
SAMPLES = 100
# Pause between samples, to stay under the stock controller's limit of 20 requests a second. A job takes three.
IDLE_SECONDS = 0.2


def throughput():
    with stage(default_timings=True) as on:
        _compare_rates(on, {"the stock Job controller": _stock_rate, "a bare replay of our writes": _replay_rate(on)})


def unthrottled():
    with stage() as on:
        _compare_rates(on, {"the Job controller with no rate limit": _stock_rate})


def latency():
    with stage(default_timings=True) as on:
        rounds = [(latencies(on.space, ours), latencies(on.other, stock)) for _ in range(ROUNDS)]
    for percentile in (50, 99):
        pairs = [[quantiles(side, n=100, method="inclusive")[percentile - 1] for side in pair] for pair in rounds]
        show(f"One job on an idle cluster, p{percentile}", "ms", "a Job", pairs)


def latencies(space, manifest_of, samples=SAMPLES):
    def one():
        time.sleep(IDLE_SECONDS)
        return seconds_to_pods(space, 1, applying(space, manifest_of)) * 1000

    return [one() for _ in range(samples)]


def _compare_rates(on, peers):
    own, theirs, spent = [], {name: [] for name in peers}, []
    for _ in range(ROUNDS):
        before = on.operator.cpu_seconds
        own.append(JOBS / seconds_to_pods(on.space, JOBS, applying(on.space, ours)))
        spent.append((on.operator.cpu_seconds - before) / JOBS)
        until(lambda: all(job["status"]["phase"] == "Queued" for job in on.kube.items(on.space.jobs)), "rest")
        for name, rate in peers.items():
            theirs[name].append(rate(on.other))
    for name, rates in theirs.items():
        show(f"{JOBS} one-pod jobs", "a second", name, list(zip(own, rates, strict=True)))
    print(f"The operator's CPU time for each: {min(spent) * 1000:.1f} to {max(spent) * 1000:.1f} ms")


def _stock_rate(space):
    rate = JOBS / seconds_to_pods(space, JOBS, applying(space, stock))
    until(lambda: all(job["status"].get("active") for job in space.kube.items(stock(space, "")[0])), "rest")
    return rate


def _replay_rate(on):
    """Sends what the operator sent for one job, without watching or deciding anything between the writes."""
    intent, pod, chosen, opening = _recorded_writes(on)

    async def replay(client, name):
        job = await client.send("POST", *ours(on.other, name))
        path, pods = f"{on.other.jobs}/{name}/status", f"{on.other.core}/pods"

        def status(body, of):
            return body | {"metadata": {key: of["metadata"][key] for key in ("name", "uid", "resourceVersion")}}

        owner = [pod["metadata"]["ownerReferences"][0] | {"name": name, "uid": job["metadata"]["uid"]}]
        job = await client.send("PUT", path, status(intent, job))
        metadata = pod["metadata"] | {"name": name, "ownerReferences": owner}
        made = await client.send("POST", pods, pod | {"metadata": metadata})
        await client.send("PUT", path, status(chosen, job))
        await client.send("PATCH", f"{pods}/{name}", [opening[0] | {"value": made["metadata"]["uid"]}, *opening[1:]])

    return lambda space: JOBS / seconds_to_pods(space, JOBS, replay, clients=32)


def _recorded_writes(on):
    proxy, bodies = Proxy(on.kube, on.folder / "proxied"), []
    for method in ("PUT", "POST", "PATCH"):
        proxy.add(method, "", when=bodies.append)
    operator = Operator(on.kube, on.other.name, on.folder / "recorded.log", proxy.kubeconfig).start()
    try:
        seconds_to_pods(on.other, 1, applying(on.other, ours))
    finally:
        operator.kill()
        proxy.close()
    # The fourth is the patch that ungates the pod. The one that reports Queued may already have followed it.
    assert [isinstance(body, list) for body in bodies[:4]] == [False, False, False, True], json.dumps(bodies)
    return bodies[:4]
