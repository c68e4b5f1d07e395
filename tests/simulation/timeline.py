"""Virtual time and the one source of chance. Everything in a run is an event on this line."""

import heapq
import itertools
import math
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

START = datetime(2030, 1, 1, tzinfo=UTC)
NEVER = datetime(9000, 1, 1, tzinfo=UTC)
# An operator that no fault holds up acts within this time.
SLACK = timedelta(seconds=2)
# It repeats a failed call within this time.
RETRIED_WITHIN = timedelta(seconds=16)
# Some hundred times what a run takes.
MAX_EVENTS = 200_000


class BrokenPromise(BaseException):
    """Not an Exception, so that no handler in the code under test can swallow it."""

    def __init__(self, promise, what):
        super().__init__(f"{promise}: {what}")
        self.promise = promise


def require(holds, promise, what):
    if not holds:
        raise BrokenPromise(promise, what)


class Timeline:
    def __init__(self, seed, trace=None):
        self.random = Random(seed)
        self.coverage = Counter()
        self.trace = trace
        self.rates = {}
        """The chance of each fault. It is emptied when the storm is over."""
        self.slow_until = START
        """Until when the faults so far may have kept an operator from acting."""
        self.ms = 0
        self._events = []
        self._numbers = itertools.count(1)
        self._left = MAX_EVENTS

    def now(self):
        return START + timedelta(milliseconds=self.ms)

    def number(self):
        return next(self._numbers)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.ms + math.ceil(seconds * 1000), next(self._numbers), action, arguments))

    def run(self):
        """Returns when nothing is left to happen."""
        while self._events:
            self.ms, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            self._left -= 1
            require(self._left, "P7", "the world never comes to rest")

    def between(self, shortest, longest):
        """Seconds, with every order of magnitude as likely as any other, so that short and long waits both race."""
        return shortest * (longest / shortest) ** self.random.random()

    def chance(self, probability):
        return self.random.random() < probability

    def fault(self, kind):
        if kind in self.rates and self.random.random() < self.rates[kind]:
            self.coverage["fault", kind] += 1
            self.note("fault", kind)
            return True
        return False

    def slow_down(self, seconds=0):
        self.slow_until = max(self.slow_until, self.now() + timedelta(seconds=seconds) + RETRIED_WITHIN)

    def note(self, who, *words):
        if self.trace:
            self.trace(f"{self.ms / 1000:12.3f}  {who:<10} {' '.join(map(str, words))}")


class Stream:
    """A watch: its events may be late or come twice, but they keep their order."""

    def __init__(self, timeline, receive):
        self._timeline = timeline
        self._receive = receive
        self._busy_until = 0

    def send(self, *event):
        timeline = self._timeline
        lag = 0.02
        if timeline.fault("stale-watch"):
            timeline.slow_down(lag := timeline.between(1, 300))
        lag = max(lag, (self._busy_until - timeline.ms + 0.5) / 1000)
        self._busy_until = timeline.ms + math.ceil(lag * 1000)
        timeline.after(lag, self._receive, *event)
        if timeline.fault("repeated-event"):
            timeline.after(lag + timeline.between(0.1, 30), self._receive, *event)
