"""Measures two things alternately, and prints the median of each, and the median and range of their ratio."""

import time
from statistics import median

ROUNDS = 3


def timed(work):
    start = time.monotonic()
    work()
    return time.monotonic() - start


def compare(what, unit, ours, peer_name, peer):
    show(what, unit, peer_name, [(ours(), peer()) for _ in range(ROUNDS)])


def show(what, unit, peer_name, pairs):
    ours, peers = zip(*pairs, strict=True)
    ratios = [own / peer for own, peer in pairs]
    spread = f"{median(ratios):.3g}x ({min(ratios):.3g} to {max(ratios):.3g})"
    print(f"{what}: {median(ours):.4g} {unit}; {peer_name}: {median(peers):.4g}; ratio {spread}", flush=True)
