"""Cutting nodes off, for rounds that run side by side on one cluster."""

import threading
import time

# Nodes that fall silent within some 20 s are not taken for lost, and Kubernetes limits how fast it taints them.
# The odd seconds spread three rounds evenly over the 10 s between two renewals of a Lease.
SECONDS_APART = 33.3


class Cuts:
    def __init__(self, sandbox):
        self._sandbox, self._turn, self._next = sandbox, threading.Lock(), 0.0

    def cut_off(self, node):
        """Waits for its turn, and returns the time of the cut."""
        with self._turn:
            time.sleep(max(0, self._next - time.time()))
            self._sandbox.partition(node)
            now = time.time()
            self._next = now + SECONDS_APART
            return now


def open_to_round(kube, number, *nodes, is_open=True):
    for node in nodes:
        labels = {f"round-{number}": "open" if is_open else None}
        kube.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": labels}})


def placement(number, *preferred):
    """The part of a pod's spec that keeps it to the nodes which are open to its round."""
    there = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": preferred}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]}
    return {"nodeSelector": {f"round-{number}": "open"}, "affinity": {"nodeAffinity": preference}}
