"""From cutting a node off until the job runs again, with default settings for the cluster and the jobs."""

import time

from bench.figures import ROUNDS, show
from bench.load import stock
from harness.jobs import resubmit
from harness.stage import stage
from harness.waiting import until


def node_loss():
    # With more than half of its nodes lost, Kubernetes would stop evicting.
    with stage(nodes=2 * ROUNDS, default_timings=True) as on:
        to_cut_off = on.kube.sandbox.nodes[:ROUNDS]
        for node in to_cut_off:
            _start_a_pair(on, node)
        for node in to_cut_off:
            on.kube.kubectl("cordon", node)

        cut = {}
        # One after the other, or the Jobs would also wait for the limit on how fast nodes are tainted.
        for node in to_cut_off:
            cut[node] = time.time()
            on.kube.sandbox.partition(node)
            on.kube.await_node(node, ready=False)
        pairs = [[_second_start(on, f"{side}-{node}") - cut[node] for side in ("ours", "job")] for node in to_cut_off]
    show("Node cut off to running again", "s", "a Job", pairs)


def _start_a_pair(on, node):
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]}
    placed = {"affinity": {"nodeAffinity": preference}}
    job = on.space.run(_marker_command(f"ours-{node}"), rules=[resubmit("node-lost")], pod_spec=placed)
    path, peer = stock(on.space, f"job-{node}", _marker_command(f"job-{node}"), placed)
    template = on.kube.get(job.path)["spec"]["pod"]["spec"]
    pod = peer["spec"]["template"]["spec"]
    pod["volumes"], pod["containers"][0]["volumeMounts"] = (
        template["volumes"],
        template["containers"][0]["volumeMounts"],
    )
    on.kube.call("POST", path, peer)
    until(lambda: all((on.space.shared / f"{side}-{node}").exists() for side in ("ours", "job")), "both to run")
    assert [pod["spec"]["nodeName"] for pod in on.space.pods()].count(node) == 2


def _marker_command(name):
    return ["sh", "-c", f"cd /mnt/shared; [ ! -e {name} ] || touch {name}.again; touch {name}; exec sleep 3600"]


def _second_start(on, name):
    mark = on.space.shared / f"{name}.again"
    until(mark.exists, f"{name} to run again", timeout=600)
    return mark.stat().st_mtime
