"""From the crash of one rank of a two-node training until all its ranks run again."""

from bench.figures import ROUNDS, show
from bench.peers import IN_PLACE, POLICY
from bench.training import Training
from harness.stage import stage

_PEERS = POLICY, IN_PLACE


def crash():
    with stage(default_timings=True) as on:
        on.kube.sandbox.add_torch()
        rounds = [[Training(on.space, number, peer) for peer in (None, *_PEERS)] for number in range(ROUNDS)]
        for sides in rounds:
            for training in sides:
                training.await_steps(1)
        # One at a time, so that none waits for the CPU. Each crashes once: a Job's first backoff is its shortest.
        times = [[_recover(training, rank=number % 2) for training in sides] for number, sides in enumerate(rounds)]
    for measure, what in enumerate(("A crash to all ranks running again", "A crash to training again")):
        for side, peer in enumerate(_PEERS, 1):
            show(what, "s", peer.title, [(sides[0][measure], sides[side][measure]) for sides in times])


def _recover(training, rank):
    crashed = training.crash(rank)
    training.await_steps(1, since=crashed)
    return [training.journal(event, crashed)[-1].at - crashed for event in ("start", "resume")]
