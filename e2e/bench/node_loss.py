"""From cutting a node off until the job runs again, on a cluster with stock timings."""

from bench.cuts import Cuts, open_to_round, placement
from bench.figures import ROUNDS, show
from bench.peers import IMPATIENT, IN_PLACE, PEERS, POLICY, fail_evicted_pods, listing
from dispatch_operator.kube.node_leases import NAMESPACE
from dispatch_operator.kube.resources import LEASES
from harness.jobs import resubmit
from harness.stage import stage
from harness.waiting import until

_OURS = {"default": {}, "silent": {"nodeSilentAfter": "25s"}}
_SIDES = [*_OURS, *(peer.key for peer in PEERS)]


def node_loss():
    # With more than half of its nodes lost, Kubernetes would stop evicting.
    with stage(nodes=2 * ROUNDS, default_timings=True) as on:
        nodes = on.kube.sandbox.nodes
        to_cut_off, spare = nodes[:ROUNDS], nodes[ROUNDS:]
        for number, node in enumerate(to_cut_off):
            open_to_round(on.kube, number, node)
            _start_all_sides(on.space, number, node)
            open_to_round(on.kube, number, *spare)
        # A new kubelet makes its Lease some seconds after its node is Ready, and a node with none is never silent.
        until(lambda: len(on.kube.items(LEASES.path(NAMESPACE))) == len(nodes), "every node to have a Lease")
        cuts = Cuts(on.kube.sandbox)
        cut_at = [cuts.cut_off(node) for node in to_cut_off]
        until(lambda: _all_run_again(on.space, to_cut_off), "all to run again", 600, lambda: listing(on.space))
        rounds = [
            {side: _mark(on.space, side, number, ".again").stat().st_mtime - at for side in _SIDES}
            for number, at in enumerate(cut_at)
        ]
    for what, side, peers in (
        ("Node cut off to running again", "default", [IN_PLACE]),
        ("With nodeSilentAfter", "silent", [POLICY, IN_PLACE, IMPATIENT]),
    ):
        for peer in peers:
            show(what, "s", peer.title, [(seconds[side], seconds[peer.key]) for seconds in rounds])


def _start_all_sides(space, number, node):
    def manifest(side, **spec):
        name = f"{side}-{number}"
        script = f"cd /mnt/shared; [ ! -e {name} ] || touch {name}.again; touch {name}; exec sleep 3600"
        placed = placement(number, node)
        return space.manifest(["sh", "-c", script], name, rules=[resubmit("node-lost")], pod_spec=placed, **spec)

    for side, spec in _OURS.items():
        space.create(manifest(side, **spec))
    for peer in PEERS:
        peer.create(space, f"{peer.key}-{number}", manifest(peer.key))
    until(
        lambda: all(_mark(space, side, number).exists() for side in _SIDES), "all to run", show=lambda: listing(space)
    )


def _all_run_again(space, nodes):
    for number, node in enumerate(nodes):
        fail_evicted_pods(space, f"{POLICY.key}-{number}", node)
    return all(_mark(space, side, number, ".again").exists() for side in _SIDES for number in range(len(nodes)))


def _mark(space, side, number, suffix=""):
    return space.shared / f"{side}-{number}{suffix}"
