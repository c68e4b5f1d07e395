"""A backend is down for every operator, or denies their writes. A person must be called, and nothing must end."""

from datetime import datetime, timedelta

from dispatch_operator.api.units import span
from simulation.checks.moves import check_not_held_up
from simulation.checks.record import in_force, new_escalations, true_conditions
from simulation.timeline import NEVER, RETRIED_WITHIN, SLACK, START, require

# From so many on, the last escalation of a kind is used again.
_MAX_OF_A_KIND = 16


class Outages:
    def __init__(self, world, backend):
        self._world, self._timeline, self._backend = world, world.timeline, backend
        self.down_since = None
        self.denies_writes = False
        self.retried_by = START
        """By when the operators have repeated the calls that failed in the latest outage."""
        self._first_failures = {}
        """For each job that has to wait for this backend."""
        self._changed = {}

    def schedule(self, count):
        self._timeline.after(self._timeline.between(0.05, 100), self._begin, count)

    def strike(self, fault, within):
        if self._timeline.fault(fault):
            self._timeline.after(self._timeline.between(0.001, within), self._begin, 1)

    def note_failure(self, key):
        if (job := self._world.server.jobs.get(key[1])) and self._backend in job.waits_for:
            self._first_failures.setdefault(key, self._timeline.now())
        else:
            self._first_failures.pop(key, None)

    def note_change(self, key):
        """An adapter notices what has changed once its scheduler answers again. That matters if nobody keeps asking."""
        if self.down_since and self._world.backends[1:]:
            self._changed[key] = None

    def _begin(self, count):
        timeline = self._timeline
        if self.down_since or self.denies_writes:
            return
        seconds = timeline.between(20, 200) if timeline.chance(0.9) else 700
        self.retried_by = timeline.now() + timedelta(seconds=seconds) + RETRIED_WITHIN
        self.denies_writes, self._first_failures = timeline.chance(0.25), {}
        self.down_since = None if self.denies_writes else timeline.now()
        timeline.note(self._backend.name, "denies writes" if self.denies_writes else "is down")
        if timeline.chance(0.4):
            timeline.after(seconds * timeline.random.random(), self._restart_operators)
        timeline.after(seconds, self._end, count - 1)

    def _restart_operators(self):
        for operator in list(self._world.operators):
            operator.crash(back_after=self._timeline.between(0.1, 10))

    def _end(self, count):
        for job in self._world.server.jobs.values() if self.down_since else ():
            if job.ref.key in self._first_failures and self._backend in job.waits_for:
                self._check_was_reported(job, self._first_failures[job.ref.key])
        self._timeline.note(self._backend.name, "works again")
        self.down_since, self.denies_writes = None, False
        while self._changed:
            self._backend.announce(self._changed.popitem()[0])
        if count:
            self._timeline.after(self._timeline.between(10, 30), self._begin, count)

    def _check_was_reported(self, job, first_failure):
        status, now = job.status, self._timeline.now()
        noticed = max(first_failure + RETRIED_WITHIN, self._timeline.slow_until, job.understood_since)
        if not (now > noticed + SLACK and _waits_for_calls(status)):
            return
        check_not_held_up(job, noticed, self._timeline)
        require("trouble" in status, "P7", f"the calls for {job.ref.name} have long failed, and status does not say so")
        if now > _since(status) + span(job.spec["unresolvedAge"]) + SLACK:
            require(_unreachable(status), "P7", f"the calls for {job.ref.name} have long failed, and nobody was called")


def check_trouble(write):
    job, status, before = write.job, write.status, write.job.status
    if "trouble" in status and "trouble" in before:
        require(_since(status) == _since(before), "P9", "the time since which calls have failed was reset")
    elif "trouble" in status:
        require(write.had_failed_calls, "P7", "status says that calls fail, and none has")
        require(write.began <= _since(status) <= write.now, "P7", "the trouble does not date from when it was recorded")
    elif "trouble" in before:
        down_since = max(there.backend.outages.down_since or NEVER for there in job.visited)
        never_got_through = write.operator.started > down_since and "submissions" in before
        require(not never_got_through, "P9", "a new operator forgot that calls fail, before any of its own had worked")
        in_time = write.now <= write.undisturbed_from(START, anywhere=True) + SLACK
        require(in_time, "P7", "status said that calls fail, long after they worked again")
    waiting = _unreachable(status)
    require(len(waiting) <= ("trouble" in status), "P7", f"{waiting} should have been overtaken")
    for key in set(waiting) - set(_unreachable(before)):
        _check_raised(write, key)
    if "trouble" in status and _unreachable(before) and _waits_for_calls(status):
        require(waiting, "P7", f"{_unreachable(before)} of {job.ref.name} is overtaken while calls still fail")


def _check_raised(write, key):
    job, status = write.job, write.status
    world, due = write.operator.world, _since(status) + span(job.spec["unresolvedAge"])
    require(write.now >= due and write.had_failed_calls, "P7", f"{key} was raised before it was due")
    if (job.destination.backend.outages.down_since or NEVER) <= _since(status):
        in_time = write.now <= max(due, world.timeline.slow_until, job.understood_since) + SLACK
        require(in_time, "P7", f"{key} was raised {write.now - due} late")
    earlier = [e["id"] for e in job.status.get("escalations", ()) if e["id"].startswith("unreachable:")]
    first = f"unreachable:{max(job.intents, default=[1])[0]}"
    count = sum(other.partition("/")[0] == first for other in earlier)
    right = key == (f"{first}/{count + 1}" if count else first) and key in new_escalations(job, status)
    require(right or len(earlier) >= _MAX_OF_A_KIND, "P6", f"{key} is not the id that follows {earlier}")
    if job.destination.backend not in write.reconcile.unanswered and write.reconcile.unanswered:
        write.coverage["unreachable", "earlier-backend"] += 1
    if count:
        write.coverage["unreachable", "again"] += 1
    if write.operator.started > _since(status):
        write.coverage["unreachable", "after-a-restart"] += 1


def _waits_for_calls(status):
    given_up = any(e["id"] == "cleanup-deadline" and e.get("abandoned") for e in status.get("escalations", ()))
    return "submissions" in status and "Settled" not in true_conditions(status) and not given_up


def _since(status):
    return datetime.fromisoformat(status["trouble"]["since"])


def _unreachable(status):
    return [key for key in in_force(status) if key.startswith("unreachable:")]
