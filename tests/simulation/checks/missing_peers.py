"""A rank exits, or runs out of time, while a peer has no node or has not started. That peer is then the real loss."""

from dataclasses import replace
from datetime import timedelta

from simulation.rules import gang_timeout
from simulation.timeline import NEVER, require

# Peers that are less than this behind are not missing, unless the scheduler has said why they wait.
_A_MOMENT = timedelta(seconds=10)
_EFFECTS = ("non-zero-exit", "time-limit")


def missing_peers(write, run, losses):
    """The losses that the record may put in the place of an exit or a time limit."""
    ranks = [rank for rank in run.chosen_ranks if rank.number is not None]
    for effect in (loss for loss in losses if loss.cause in _EFFECTS and ranks):
        waited = min(rank.started for rank in ranks) + _A_MOMENT <= effect.order
        short_of_nodes = min(rank.placed for rank in ranks) + _A_MOMENT <= write.now or any(
            rank.said_why_unplaced != NEVER for rank in ranks
        )
        for peer in ranks:
            if peer.placed >= effect.order:
                if short_of_nodes:
                    yield replace(effect, cause="no-capacity", rank=peer, end=None, in_place_of=effect.cause)
            elif waited and peer.started > effect.order:
                yield replace(effect, cause="launch-failed", rank=peer, end=None, in_place_of=effect.cause)


def check_no_peer_was_missing(write, run, loss):
    """For a loss that is recorded for the first time."""
    if loss.in_place_of:
        write.coverage["missing-peer", f"{loss.cause} for {loss.in_place_of}"] += 1
    ranks = [rank for rank in run.chosen_ranks if rank.number is not None and rank.removed > write.now]
    if loss.cause not in _EFFECTS or not ranks:
        return
    waited = min(rank.started for rank in ranks) + _A_MOMENT <= loss.order
    for peer in ranks:
        no_node = (waited and peer.placed > loss.order) or (
            peer.placed > write.now and peer.said_why_unplaced < write.began
        )
        at_barrier = gang_timeout(run.spec) and peer.lifted > write.now
        stuck = waited and peer.started > write.now and (at_barrier or peer.said_why_unstarted < write.began)
        what = f"{run.id} is recorded as {loss.cause}, although rank {peer.number} had not started"
        require(not (no_node or stuck), "P11", what)
