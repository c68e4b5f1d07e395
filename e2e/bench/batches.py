"""Short tasks against an Indexed Job, and what planning a million of them costs."""

import json
import subprocess
import sys
import time

from bench.figures import ROUNDS, compare, show, timed
from dispatch_operator.api.names import API_VERSION
from harness.batches import Batch
from harness.jobs import holds, unique
from harness.kube import BIN
from harness.stage import stage
from harness.waiting import until

MILLION = {"sweep": {"command": ["true"], "count": 1_000_000}, "groupSize": 1000}
BARE_SHUFFLE = "import random; random.Random(42).shuffle(list(range(1_000_000)))"
# A child's peak memory includes what its parent held at the fork, so measure from a small parent.
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def short_tasks():
    with stage() as on:
        _short_tasks(on.space)


def planning():
    with stage() as on:
        _planning(on.space)
        print(f"The operator's peak memory: {on.operator.peak_megabytes:.0f} MB")


def _short_tasks(space):
    def packed(count=10_000):
        def run():
            batch = Batch(space, sweep={"command": ["true"], "count": count}, groupSize=1000, maxActiveJobs=4)
            assert batch.until(lambda status: holds(status, "Complete"), "its end", 900)["tasks"]["succeeded"] == count

        return count / timed(run)

    def indexed(count=100):
        path, name = f"/apis/batch/v1/namespaces/{space.name}/jobs", unique("indexed")
        pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox", "command": ["true"]}]}
        spec = {"completionMode": "Indexed", "completions": count, "parallelism": 25, "template": {"spec": pod}}

        def run():
            space.kube.call("POST", path, {"metadata": {"name": name}, "spec": spec})
            until(lambda: space.kube.get(f"{path}/{name}")["status"].get("succeeded") == count, "its end", 900)

        return count / timed(run)

    compare("Short tasks, from apply to the last success", "a second", packed, "an Indexed Job", indexed)


def _planning(space):
    def cost(command, stdin=""):
        start = time.monotonic()
        kilobytes = subprocess.check_output([sys.executable, "-c", PEAK_OF, *command], input=stdin, text=True)
        return time.monotonic() - start, int(kilobytes) / 1024

    spec = MILLION | {"template": {"image": "busybox"}}
    manifest = json.dumps({"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": "m"}, "spec": spec})
    plan = [BIN / "kubectl-dispatch", "plan", "--offline", "-f", "-"]
    rounds = [(cost(plan, manifest), cost([sys.executable, "-c", BARE_SHUFFLE])) for _ in range(ROUNDS)]
    for position, unit in enumerate(("s", "MB")):
        pairs = [(ours[position], peer[position]) for ours, peer in rounds]
        show("`plan --offline` of a million tasks", unit, "Python shuffling a list of a million", pairs)

    def opened():
        job = space.run(["true"])
        while "openedAt" not in job.status.get("executions", [{}])[0]:
            time.sleep(0.005)
        return job

    def alone():
        seconds = timed(lambda: jobs.append(opened()))
        jobs[-1].settles()
        return seconds * 1000

    def beside_a_million():
        start, batch = time.monotonic(), Batch(space, planOnly=True, **MILLION)
        seconds = timed(lambda: jobs.append(opened()))
        batch.reaches("Planned")
        planned.append(time.monotonic() - start)
        jobs[-1].settles()
        return seconds * 1000

    jobs, planned = [], []
    alone()
    compare("One job's opening while the operator plans them", "ms", beside_a_million, "on an idle operator", alone)
    print(f"The operator had the plan in status after at most {max(planned):.2f} s")
