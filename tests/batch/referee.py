"""Checks a batch against what happened on the server and the scheduler. It shares no logic with the operator."""

from collections import Counter

from batch.scheduler import tasks_in
from batch.server import BATCHES
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.core.identity import fingerprint
from simulation.checks.record import in_force
from simulation.timeline import RETRIED_WITHIN, require

STATES = ("succeeded", "failed", "active", "pending", "unsubmitted", "cancelled")
UNKNOWN_FIELD = "laterField"


class Referee:
    def __init__(self, world, total, most_active):
        self._world, self._total, self._most_active = world, total, most_active
        self._opened, self._unfinished, self._successes = {}, set(), {}
        self._taken = set()
        """The jobs that the scheduler has started."""
        self._forfeited = set()
        """The jobs removed by force before they were counted. Their successes may count, or be lost."""
        self.reached = set()
        """The fallbacks at which a job has run."""
        self.has_unknown_field = False
        self.denied_at = None
        """When a write of the batch to one of its jobs was last denied."""
        world.server.watchers.append(self._watch)

    def forcing(self, job):
        status, uid = self._world.status, job["metadata"]["uid"]
        uncounted = [*status.get("active", ()), status.get("submitting", {})]
        # One that is still gated may be about to be recorded.
        if job["spec"].get("planOnly") or any(entry.get("uid") == fingerprint(uid) for entry in uncounted):
            self._forfeited.add(uid)

    def started(self, entry):
        uid, entries = entry.job.uid, self._world.scheduler.entries.values()
        placed = sum(bool(peer.state.nodes) for peer in entries if peer.request is entry.request)
        whole = "gang" not in self._world.spec["template"] or placed == self._world.spec["template"]["nodes"]
        require(whole, "gang", f"{entry.state.name} starts while only {placed} of its ranks have nodes")
        require(uid in self._opened, "once", f"{uid} runs without having been opened")
        self._taken.add(uid)
        if fallbacks := self._world.spec["template"].get("fallbacks"):
            self._check_place(entry, [self._world.spec["template"], *fallbacks])

    def _check_place(self, entry, places):
        """Each preemption moves a job on, until the last fallback. In an array, another rank's loss may come first."""
        request, last = entry.request, len(places) - 1
        by_epoch = self._world.scheduler.causes[entry.job.uid]
        preempted = [causes for epoch, causes in by_epoch.items() if epoch < request.epoch and "preempted" in causes]
        least, most = sum("node-lost" not in causes for causes in preempted), len(preempted)
        due = {(one["backend"], one.get("queue")): one.get("name") for one in places[min(least, last) : most + 1]}
        got = request.resolved.backend.name, request.resolved.queue
        require(got in due, "place", f"{entry.state.name} runs at {got}, not at one of {list(due)}")
        self.reached.add(due[got])

    def after_waiting(self):
        """For a batch that has had a denial or an unknown field for longer than unresolvedAge."""
        world = self._world
        # An ack that comes before the alert has gone out silences it.
        known = [key for key, one in in_force(world.status).items() if key in world.alerts or "ackedAt" in one]
        kinds = {key.partition(":")[0] for key in known}
        if self.denied_at and world.now - self.denied_at < RETRIED_WITHIN and not world.record.is_true("Settled"):
            require("unreachable" in kinds, "calls", "its writes are still denied, and nobody was called")
        if self.has_unknown_field and not world.record.outcome:
            require("unreadable-record" in kinds, "calls", "its plan is not understood, and nobody was called")

    def at_rest(self):
        world, record = self._world, self._world.record
        counts, sure = record.tasks, self._succeeded()
        require(record.outcome and record.is_true("Settled"), "ends", record.message)
        over = [key for key in in_force(world.status) if key.startswith(("unreachable", "unreadable-record"))]
        require(not (over or record.trouble), "calls", f"{over or record.trouble} is over, and still in force")
        require(not world.running, "ends", f"{world.running} still run")
        for name, job in world.jobs.items():
            require(not job["metadata"].get("finalizers"), "ends", f"{name} keeps a finalizer")
            require(not job["spec"].get("planOnly"), "ends", f"{name} is left behind, gated")
        most = len(set().union(*self._successes.values()))
        require(len(sure) <= counts.succeeded <= most, "counts", f"{counts}, but {len(sure)} to {most} succeeded")
        require(counts.active == counts.pending == 0, "counts", f"{counts} at the end")
        if record.cancelled_at:
            return
        listed, failed = set(Ranges.parse(record.failed_indexes) if record.failed_indexes else ()), counts.failed
        require(counts.unsubmitted == 0, "ends", f"{counts} although all tasks are selected")
        require(not listed & sure, "counts", f"{listed & sure} succeeded, but are listed as failed")
        require(record.failed_indexes_cut == (len(listed) < failed), "counts", f"{listed} of {failed} are listed")
        if not self._forfeited:
            require(listed == set(range(self._total)) - sure, "counts", f"{listed} are not all that failed")
        require(record.phase == ("Failed" if failed else "Succeeded"), "counts", f"{record.phase} with {counts}")
        for escalation in record.escalations:
            require(escalation.id in world.alerts or not escalation.open, "ends", f"{escalation.id} was never sent")

    def _succeeded(self):
        return {task for uid, tasks in self._successes.items() if uid not in self._forfeited for task in tasks}

    def _watch(self, kind, old, new):
        if kind == BATCHES:
            self._check_counts(new.get("status", {}).get("tasks"))
            if self.has_unknown_field:
                self._check_nothing_new(old["status"], new["status"])
            return
        job = new or old
        uid, status = job["metadata"]["uid"], job.get("status", {})
        if uid not in self._opened and not job["spec"].get("planOnly"):
            self._opening(uid, job["metadata"]["name"], tasks_in(job["spec"]["command"]))
        if reports := status.get("reports"):
            letters = zip(self._opened[uid], "".join(reports), strict=False)
            self._successes.setdefault(uid, set()).update(task for task, letter in letters if letter == "S")
        if new is None or "outcome" in status:
            self._unfinished.discard(uid)

    def _opening(self, uid, name, tasks):
        status = self._world.status
        require(not (again := self._succeeded() & {*tasks}), "no-rerun", f"{name} has {again}, which had succeeded")
        retries = sum((a["action"], a["result"]) == ("retry-failed", "applied") for a in status.get("answers", ()))
        before = Counter(task for other in self._taken for task in self._opened[other])
        busy = {task for other in self._unfinished for task in self._opened[other]}
        twice = [task for task in tasks if task in busy or before[task] > retries]
        require(not twice, "once", f"{name} has {twice} again, after {retries} retries")
        require(len(self._unfinished) < self._most_active, "limit", f"{name} is past maxActiveJobs")
        require("cancelledAt" not in status, "cancel", f"{name} is opened after the cancel")
        self._opened[uid] = tasks
        self._unfinished.add(uid)

    def _check_nothing_new(self, old, new):
        require(UNKNOWN_FIELD in new["plan"], "later-release", "the unknown field in the plan was lost")
        groups = [status.get("submitting", {}).get("group") for status in (old, new)]
        require(groups[1] in (None, groups[0]), "later-release", f"group {groups[1]} is submitted from an unknown plan")

    def _check_counts(self, counts):
        if counts:
            parts = [counts.get(state, 0) for state in STATES]
            require(min(parts) >= 0 and sum(parts) == self._total, "counts", f"{counts} do not add up")
            most = len(set().union(*self._successes.values()))
            require(counts["succeeded"] <= most, "counts", f"{counts}, but only {most} have succeeded")
