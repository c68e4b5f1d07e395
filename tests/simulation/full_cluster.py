"""For a while the cluster has room for only some ranks of each attempt."""

from datetime import timedelta

from simulation.timeline import START


class Room:
    def __init__(self, timeline):
        self._timeline = timeline
        self._full_until = START

    def draw_left_out(self, ranks):
        """The ranks of a new attempt for which there is no room."""
        timeline = self._timeline
        if ranks[1:] and self._full_until <= timeline.now() and timeline.fault("full-cluster"):
            self._full_until = timeline.now() + timedelta(seconds=timeline.between(15, 1200))
        if not self.wait():
            return ()
        return timeline.random.sample(ranks, len(ranks) if timeline.chance(0.1) else max(1, len(ranks) // 2))

    def wait(self):
        """The seconds until there is room for all."""
        return max(0, (self._full_until - self._timeline.now()).total_seconds())
