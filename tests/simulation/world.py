"""One seed from start to finish: a storm of faults, then calm, in which everything must come to a proper rest."""

import zlib

from simulation.backends import draw_backends
from simulation.checks.rest import check_rest
from simulation.operators import Operator
from simulation.people import People
from simulation.referee import Referee
from simulation.rules import is_fenced
from simulation.runs import Volume
from simulation.scenario import MOVE_FAULTS, draw_rates, has_fallbacks, theme_of
from simulation.server import Server
from simulation.timeline import BrokenPromise, Timeline

_A_YEAR = 365 * 86400
_MAX_ROUNDS_OF_ANSWERS = 12
_TTLS = ("0s", "0s", "20s", "1h")


class World:
    def __init__(self, seed, trace=None):
        self.timeline = timeline = Timeline(seed, trace)
        self._ttl = _TTLS[seed // 5 % len(_TTLS)] if seed % 5 == 0 else None
        self.theme = theme = theme_of(seed)
        timeline.rates = draw_rates(timeline, theme)
        self.loss_rate = timeline.random.choice((0.9, 1.5, 2) if theme.recovers else (0.3, 0.8, 1.0))
        self.longest_run = 150
        self.has_delivery_target = timeline.chance(0.5)
        self.operators = []
        self.referee = Referee(self)
        self.server = Server(self)
        self.backends = draw_backends(self, several=has_fallbacks(seed))
        self.schedulers = list(dict.fromkeys(backend.scheduler for backend in self.backends))
        if has_fallbacks(seed):
            timeline.rates = {kind: rate for kind, rate in MOVE_FAULTS.items() if timeline.chance(0.5)} | timeline.rates
        self._people = People(self)
        self._volumes = {}
        self._actions = []

    def run(self):
        """Returns what the run has covered, or raises BrokenPromise."""
        self._storm()
        self._expect_idleness()
        for rounds in range(_MAX_ROUNDS_OF_ANSWERS):
            check_rest(self)
            advised = [self._people.follow_advice(job) for job in list(self.server.jobs.values())]
            if not any(advised):
                if rounds:
                    self._expect_idleness()
                return self.timeline.coverage
            self.timeline.run()
        raise BrokenPromise("P7", "doing what status says does not end the job's troubles")

    def undisturbed_from(self, job, time, *, anywhere=False):
        """That time, or the later one since which no fault has held an operator up.

        An outage counts only if the job may have to wait for that backend, or with `anywhere` if it has been there.
        """
        backends = [there.backend for there in job.visited] if anywhere else job.may_wait_for
        retried_by = (backend.outages.retried_by for backend in backends)
        return max(time, self.timeline.slow_until, job.understood_since, job.held_up_until, *retried_by)

    def processes(self, job):
        return [one for scheduler in self.schedulers for one in scheduler.processes.values() if one.run.job is job]

    def start_operator(self):
        operator = Operator(self)
        self.operators.append(operator)
        return operator

    def note_action(self, operator, *words):
        self._actions.append(words)
        self.timeline.note(operator.name, *words)

    def deleted(self, job):
        for process in self.processes(job):
            process.collect()

    def volume(self, job):
        if is_fenced(job.spec):
            ignored = zlib.crc32(repr(job.spec["policy"]).encode()) % 5 == 0
            return self._volumes.setdefault(job.ref.uid, Volume(self.timeline, ignored=ignored))
        return None

    def _storm(self):
        timeline = self.timeline
        self.start_operator()
        if timeline.fault("two-operators"):
            timeline.after(timeline.between(0.01, 2 if self.theme.recovers else 30), self.start_operator)
        if timeline.fault("partition"):
            timeline.after(timeline.between(0.05, 300), self._partition)
        for backend in self.backends:
            if timeline.fault("outage"):
                backend.outages.schedule(count=timeline.random.choice((1, 2, 2)))
        self._people.apply("train")
        if self._ttl:
            self._people.set_ttl(self.server.jobs["train"], self._ttl)
        if timeline.chance(0.6 if self._ttl else 0.08):
            self._people.apply("report", after=["train"] if timeline.chance(0.9) else ["train", "missing"])
        timeline.after(timeline.between(*self.theme.storm_lengths), self._calm)
        timeline.run()

    def _partition(self):
        if self.operators:
            pick = self.timeline.random.choice
            operator, peer = pick(self.operators), pick(("server", *self.backends))
            self.timeline.note(operator.name, "is cut off from", peer)
            operator.cut_off_from.add(peer)
            self.timeline.slow_down(seconds := self.timeline.between(1, 100))
            self.timeline.after(seconds, operator.cut_off_from.clear)

    def _calm(self):
        self.timeline.note("world", "the storm is over")
        # Runs now end well, and within the shortest time limit, so that a release can end a job's troubles.
        self.timeline.rates, self.loss_rate, self.longest_run = {}, 0, 30

    def _expect_idleness(self):
        """An operator at rest has nothing to do, however late it looks; nor has one that starts from nothing."""
        self._actions.clear()
        for key in (job.ref.key for job in self.server.jobs.values()):
            self.timeline.after(_A_YEAR, self.operators[0].wake, key)
        self.timeline.run()
        if self._actions:
            raise BrokenPromise("P7", f"nothing would have woken the operator, which had work to do: {self._actions}")
        for operator in list(self.operators):
            operator.kill()
        self.start_operator()
        self.timeline.run()
        if self._actions:
            raise BrokenPromise("P9", f"a new operator does not go on where the old one rested: {self._actions}")
