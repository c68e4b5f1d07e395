"""The promises that must hold at every step, judged by what the world knows and the specs that people wrote."""

from dataclasses import dataclass
from datetime import datetime

from pydantic_core import to_json

from dispatch_operator.core.identity import fingerprint
from simulation.checks import budgets, gangs, moves, recovery, requests
from simulation.checks.ends import check_end
from simulation.checks.progress import check_progress, check_usage
from simulation.checks.record import check_checkpoint_warning, check_record, new_escalations
from simulation.later_release import check_later_release
from simulation.outages import check_trouble
from simulation.runs import last_executions
from simulation.timeline import NEVER, SLACK, require

MAX_BYTES = 64 * 1024
_UNDECIDED = ("Intended", "Unresolved", "PresumedAbsent")


@dataclass(frozen=True)
class Write:
    """A status write that is about to be stored. `job.status` is still the one before it."""

    job: object
    status: dict
    operator: object
    reconcile: object
    now: datetime

    @property
    def began(self):
        """When the reconcile began. The operator decided at some time between that and `now`."""
        return self.reconcile.began

    @property
    def coverage(self):
        return self.operator.timeline.coverage

    @property
    def had_failed_calls(self):
        return self.job.ref.key in self.operator.failed_calls

    def undisturbed_from(self, time, *, anywhere=False):
        return self.operator.world.undisturbed_from(self.job, time, anywhere=anywhere)


class Referee:
    def __init__(self, world):
        self._world, self._timeline = world, world.timeline

    @property
    def now(self):
        return self._timeline.now()

    def expect(self, job, due, still_owed, promise, what):
        """For a step whose absence shows in no write: it must be made once it is due and no fault is in the way."""
        if job.exists and job.understood and still_owed():
            left = self._world.undisturbed_from(job, due) + SLACK - self.now
            require(left.total_seconds() > 0, promise, what)
            self._timeline.after(left.total_seconds(), self.expect, job, due, still_owed, promise, what)

    def creating(self, job, request, backend):
        place = request.submission, request.attempt
        require(not (job.refused or job.spec.get("planOnly")), "P1", "a job that may not run created objects")
        require("plan" in job.status and place in job.intents, "P1", f"{place} was created before it was stored")
        require(place not in job.requests, "P2", f"attempt {place} was created twice")
        job.requests[place] = request
        requests.check_destination(job, request, backend)
        requests.check_request(job, request, self._timeline.coverage)
        for name in job.spec.get("after", ()):
            others = [other for other in self._world.server.jobs_by_uid.values() if other.ref.name == name]
            results = [other.status.get("outcome", {}).get("result") for other in others]
            require("succeeded" in results, "P2", f"{job.ref.name} was submitted before {name} had succeeded")

    def opening(self, process, stored):
        """`stored` is the job as the operator had read it."""
        run, name = process.run, process.state.name
        require(process.uid in run.chosen_uids, "P2", f"{name} was opened, and never recorded as chosen")
        if all(rank.opened == NEVER for rank in run.ranks):
            understood = stored.version not in run.job.versions_not_understood
            require(understood, "P2", f"{name} was opened from a record that this release does not understand")
            for other in run.job.runs.values():
                # An open that was held up for long may arrive after its successor's.
                if other.key < run.key and any(rank.opened != NEVER for rank in other.ranks):
                    require(run.epoch > other.epoch, "P3", f"the epoch of {run.id} is not above that of {other.id}")

    def placing(self, run):
        if run.live and not run.destination.scheduler.one_object:
            gangs.expect_progress(self, run)

    def lifting(self, process):
        name = process.state.name
        require(process.uid in process.run.chosen_uids, "P2", f"{name} was let through, and never recorded as chosen")
        gangs.check_may_start(process.run, f"the barrier of {name} was lifted")

    def deleting(self, process):
        run, state = process.run, process.state
        require(not (state.alive or state.retained), "P9", f"{state.name} was deleted before its end was recorded")
        kept = process.uid in run.chosen_uids and run in last_executions(run.job)
        require(not kept, "P9", f"{state.name} was deleted, and belongs to one of the last executions")
        self._timeline.coverage["objects", "deleted"] += 1

    def discarding(self, verb, process):
        """A stop or a release."""
        run, name, job = process.run, process.state.name, process.run.job
        if not job.exists or "outcome" in job.status or run.given_back != NEVER:
            return
        if process.uid in run.chosen_uids:
            # The scheduler may have run it again since the end that was recorded.
            last = [other for other in job.chosen if other.request is run.request][-1]
            over = last.recorded_end or (last.provisional_end and verb == "stop")
            require(over, "P9", f"{verb} of {name}, whose execution is live in the record")
        elif attempt := _attempt(job.status, run):
            require(attempt["state"] not in _UNDECIDED, "P9", f"{verb} of {name}, which the record may still choose")

    def starting(self, run):
        gangs.check_may_start(run, "a rank started")
        for other in run.job.runs.values():
            if other is not run and any(rank.started != NEVER for rank in other.ranks):
                require(other.id != run.id, "P3", f"two executions have the DISPATCH_ATTEMPT {run.id}")
                require(other.epoch != run.epoch, "P3", f"{other.id} and {run.id} share the epoch {run.epoch}")

    def rerunning_natively(self, run, rule):
        self._timeline.coverage["action", "native-rerun"] += 1
        # Once it has a successor it is a zombie, which the operator has tried and failed to stop.
        if max(run.job.intents) == run.key[:2]:
            budgets.count_action(run, rule)

    def unprotecting(self, job):
        abandoned = any((a.action, a.target) == ("abandon", "cleanup-deadline") for a in job.answers)
        require(abandoned or not self._running(job), "P7", "the finalizer was removed while the job still ran")

    def writing(self, write):
        job, status = write.job, write.status
        if self._timeline.trace:
            self._timeline.note("record", job.ref.name, status.get("phase"), "-", status.get("message"))
        require(len(to_json(status)) < MAX_BYTES, "P9", "status has outgrown 64 KiB")
        check_later_release(write)
        outages = (backend.outages.retried_by for backend in job.may_wait_for)
        job.held_up_until = max(job.held_up_until, min(max(outages), write.now))
        if not job.unreadable:
            listed = [execution["id"] for execution in status.get("executions", ())]
            if job.chosen and not job.chosen[-1].recorded_end and job.chosen[-1].id not in listed:
                gangs.check_given_back(write, job.chosen.pop())
            for execution in status.get("executions", ()):
                self._follow(write, execution)
            check_progress(write)
            self._note_intents(write)
            moves.check_moves(write)
            check_usage(write)
        if status["phase"] == "Running":
            started = all(min(rank.started, rank.end_shown) != NEVER for rank in job.chosen[-1].chosen_ranks)
            require(started or job.chosen[-1].provisional_end, "P7", "the job is Running, and a rank has not started")
        gangs.check_partly_placed(write)
        true = check_record(job, status, self._timeline)
        check_checkpoint_warning(job, status, self._world.volume(job), self._timeline)
        check_trouble(write)
        self._check_foreign(write)
        require("Settled" not in true or not self._running(job), "P7", "the job is Settled while it still runs")
        if "fallback" in status.get("recovery", ()) and "recovery" not in job.status:
            recovery.check_fall_back(write)
            job.destination.backend.outages.strike("outage-before-a-move", within=1)
        if "hold" in status and "hold" not in job.status:
            recovery.check_hold(write, status["hold"])
        if "outcome" in status and "outcome" not in job.status:
            self._check_outcome(write, status["outcome"]["result"])

    def _check_outcome(self, write, result):
        job = write.job
        if result == "succeeded":
            end = job.chosen and job.chosen[-1].recorded_end
            require(end and end.cause == "none", "P10", "the job succeeded, but not its last execution")
        elif result == "cancelled":
            require(job.cancelled, "P11", "the job was cancelled by nobody")
        else:
            final = [e for e in new_escalations(job, write.status) if e.startswith(("failed", "refused", "give-up"))]
            recovery.check_failure(write, final[0] if final else "")

    def _check_foreign(self, write):
        for key in new_escalations(write.job, write.status):
            if key.startswith("foreign:"):
                own = any(key == f"foreign:{process.state.name}" for process in self._world.processes(write.job))
                require(not own, "P7", f"{key} names one of the job's own objects")

    def _note_intents(self, write):
        job = write.job
        for submission in write.status.get("submissions", ()):
            for attempt in submission["attempts"]:
                if (place := (submission["number"], attempt["number"])) not in job.intents:
                    require(not (job.cancelled or "outcome" in job.status), "P2", "submitted when over")
                    require(not job.spec_changed, "P2", "submitted from a spec that was changed")
                    require(job.understood, "P2", "submitted from a plan that this release does not understand")
                    outside = any(there.settings.outside for there in job.destinations)
                    protected = job.stored.subject.protected
                    require(protected or not outside, "P1", "submitted to an outside scheduler with no finalizer")
                    origin = job.destination
                    recovery.check_intent(write, place, attempt["epoch"])
                    if job.destination is not origin:
                        moves.expect_leftovers_stopped(self._world, job, origin)
                        origin.backend.outages.strike("outage-after-a-move", within=60)
                true = attempt.get("refusal") in (None, job.intents[place].refusal)
                require(true, "P4", f"attempt {place} is recorded with a refusal that the scheduler did not give")

    def _follow(self, write, execution):
        job, place = write.job, (execution["submission"], execution["attempt"])
        request = job.requests.get(place)
        run = request and job.runs.get((*place, execution["epoch"] - request.epoch))
        require(run and run.id == execution["id"], "P3", f"{execution['id']} is not what any object was given")
        if run not in job.chosen:
            require(run.given_back == NEVER, "P2", f"{run.id} was given back, and is an execution again")
            if run.rerun:
                require(job.runs[*place, run.rerun - 1].rerun_rule is not None, "P2", f"no rule let {run.id} run")
            else:
                self._choose(write, run)
            job.chosen.append(run)
            run.chosen_at = write.now
        gangs.check_placed_at(write, run, execution)
        run.steps_seen.setdefault(execution.get("checkpoint"), write.began)
        was_lost = run.provisional_end or run.recorded_end
        check_end(write, run, execution)
        if not was_lost and (run.provisional_end or run.recorded_end):
            run.destination.backend.outages.strike("outage-at-a-loss", within=15)

    def _choose(self, write, run):
        job, attempt = write.job, _attempt(write.status, run)
        listed, digest = {o["uid"] for o in attempt.get("objects", ())}, attempt.get("digest", "")
        marks = {digest[start : start + 6] for start in range(0, len(digest), 6)}
        run.chosen_uids |= {rank.uid for rank in run.ranks if rank.uid in listed or fingerprint(rank.uid) in marks}
        ranks = 1 if run.destination.scheduler.one_object else job.spec["nodes"]
        require(len(run.chosen_uids) == ranks, "P2", f"{run.id} does not have one chosen object for each rank")
        write.coverage["objects", "digest" if digest else "listed"] += 1
        require(all(run.epoch > other.epoch for other in job.chosen), "P3", f"the epoch of {run.id} is not new")
        intent = job.intents[run.key[:2]]
        wanted = intent.follows is (job.chosen[-1] if job.chosen else None) and intent.epoch == job.last_intent.epoch
        require(wanted and not job.last_intent.held, "P2", f"{run.id} was chosen when no longer wanted")

    def _running(self, job):
        return any(process.is_let_run for process in self._world.processes(job))


def _attempt(status, run):
    attempts = (a for s in status["submissions"] if s["number"] == run.key[0] for a in s["attempts"])
    return next((attempt for attempt in attempts if attempt["number"] == run.key[1]), None)
