"""The promises that must hold at every step, judged by what the world knows and the specs that people wrote."""

from pydantic_core import to_json

from dispatch_operator.core.identity import fingerprint
from simulation.record_checks import check_record
from simulation.timeline import require

MAX_BYTES = 64 * 1024


class Referee:
    def __init__(self, world):
        self._world, self._timeline = world, world.timeline

    def rule_for(self, life, cause, exit_code):
        """The number of the rule that covers the cause, worked out from the spec and not from the plan."""
        rules = list(enumerate(life.spec["policy"]["rules"]))
        by_code = [i for i, rule in rules if cause == "non-zero-exit" and exit_code in rule.get("exitCodes", ())]
        by_cause = [i for i, rule in rules if cause in rule["causes"] and "exitCodes" not in rule]
        return next(iter(by_code + by_cause), None)

    def creating(self, life, request):
        place = request.submission, request.attempt
        require(life.spec["command"] and not life.spec.get("planOnly"), "P1", "a job that may not run created objects")
        require("plan" in life.status and place in life.intents, "P1", f"{place} was created before it was stored")
        require(place not in life.requests, "P2", f"attempt {place} was created twice")
        life.requests[place] = request
        for name in life.spec.get("after", ()):
            others = [other for other in self._world.server.lives.values() if other.ref.name == name]
            results = [other.status.get("outcome", {}).get("result") for other in others]
            require("succeeded" in results, "P2", f"{life.ref.name} was submitted before {name} had succeeded")

    def acting(self, verb, process):
        run, name = process.run, process.state.name
        if verb == "open":
            require(process.uid in run.chosen_uids, "P2", f"{name} was opened, and never recorded as chosen")
        elif run.life.exists and process.uid in run.chosen_uids:
            # The scheduler may have run it again since the end that was recorded.
            doomed = any(other.doomed for other in run.life.runs.values() if other.request is run.request)
            require(doomed, "P9", f"{verb} of {name}, whose execution is live in the record")

    def starting(self, run):
        for other in run.life.runs.values():
            if other is not run and any(rank.started for rank in other.ranks):
                require(other.id != run.id, "P3", f"two executions have the DISPATCH_ATTEMPT {run.id}")
                require(other.epoch != run.epoch, "P3", f"{other.id} and {run.id} share the epoch {run.epoch}")

    def rerunning_natively(self, run, rule):
        self._timeline.coverage["action", "native-rerun"] += 1
        # Once it has a successor it is a zombie, which the operator has tried and failed to stop.
        if max(run.life.intents) == run.key[:2]:
            self._count(run.life, rule)

    def unprotecting(self, life):
        abandoned = any((a.action, a.target) == ("abandon", "cleanup-deadline") for a in life.answers)
        require(abandoned or not self._running(life), "P7", "the finalizer was removed while the job still ran")

    def writing(self, life, status):
        if self._timeline.trace:
            self._timeline.note("record", life.ref.name, status.get("phase"), "-", status.get("message"))
        require(len(to_json(status)) < MAX_BYTES, "P9", "status has outgrown 64 KiB")
        self._note_intents(life, status)
        for execution in status.get("executions", ()):
            self._follow(life, status, execution)
        true = check_record(life, status, self._timeline)
        require("Settled" not in true or not self._running(life), "P7", "the job is Settled while it still runs")
        if status.get("outcome", {}).get("result") == "succeeded":
            require(life.chosen[-1].recorded_end == ("none", 0), "P4", "the job succeeded, but not its last execution")

    def _note_intents(self, life, status):
        for submission in status.get("submissions", ()):
            for attempt in submission["attempts"]:
                if (place := (submission["number"], attempt["number"])) not in life.intents:
                    job = life.stored.subject
                    require(not (job.cancel or job.deleting or "outcome" in life.status), "P2", "submitted when over")
                    outside = self._world.server.sites[life.spec["backend"]].address.outside
                    require(job.protected or not outside, "P1", "submitted to an outside scheduler with no finalizer")
                    life.intents.add(place)

    def _follow(self, life, status, execution):
        place = execution["submission"], execution["attempt"]
        request = life.requests.get(place)
        run = request and life.runs.get((*place, execution["epoch"] - request.epoch))
        require(run and run.id == execution["id"], "P3", f"{execution['id']} is not what any object was given")
        if run not in life.chosen:
            if not run.rerun:
                self._choose(life, status, run)
            life.chosen.append(run)
        end = (execution["cause"], execution.get("exitCode")) if "cause" in execution else None
        if run.recorded_end:
            require(end == run.recorded_end, "P4", f"{run.id} had ended with {run.recorded_end}, and now with {end}")
        elif end:
            self._check_end(run, *end)
            self._timeline.coverage["cause", end[0]] += 1
            run.recorded_end = end
        run.doomed = bool(end or "provisional" in execution)

    def _check_end(self, run, cause, exit_code):
        if cause == "none":
            ranks = [rank for rank in run.ranks if rank.uid in run.chosen_uids]
            require(all(rank.succeeded for rank in ranks), "P4", f"{run.id} succeeded, but not all of its ranks")
        elif cause == "cancelled":
            job = run.life.stored.subject
            ordered = job.cancel or job.deleting or any(a.action in ("give-up", "abandon") for a in job.answers)
            require(ordered, "P4", f"{run.id} was cancelled by nobody")
        else:
            true = run.suffered(cause, exit_code, self._timeline.now())
            require(true, "P4", f"{run.id} is recorded as lost to {cause}, which never befell it")

    def _choose(self, life, status, run):
        number, wanted = run.key[:2]
        attempts = (a for s in status["submissions"] if s["number"] == number for a in s["attempts"])
        attempt = next(a for a in attempts if a["number"] == wanted)
        listed, digest = {o["uid"] for o in attempt.get("objects", ())}, attempt.get("digest", "")
        marks = {digest[start : start + 6] for start in range(0, len(digest), 6)}
        run.chosen_uids |= {rank.uid for rank in run.ranks if rank.uid in listed or fingerprint(rank.uid) in marks}
        ranks = 1 if self._world.scheduler.whole else life.spec["nodes"]
        require(len(run.chosen_uids) == ranks, "P2", f"{run.id} does not have one chosen object for each rank")
        self._timeline.coverage["roster", "digest" if digest else "listed"] += 1
        if life.chosen:
            require(all(run.epoch > other.epoch for other in life.chosen), "P3", f"the epoch of {run.id} is not new")
            self._license(life, life.chosen[-1], run)

    def _license(self, life, lost, run):
        """Someone must have said that the job may run again."""
        require(lost.recorded_end, "P2", f"{run.id} was chosen while {lost.id} was live")
        targets = (f"hold-{lost.epoch}", f"overdue:hold-{lost.epoch}")
        if lost.epoch in life.holds:
            released = any(answer.action == "release" and answer.target in targets for answer in life.answers)
            require(released, "P2", f"{run.id} follows a hold that nobody released")
            return
        index = self.rule_for(life, *lost.recorded_end)
        policy = life.spec["policy"]
        ours = index is not None and index not in life.offer and policy.get("supervisor", True)
        shared = life.spec.get("checkpoint", {}).get("mode") == "shared"
        require(ours and not shared and "budget" in policy["rules"][index], "P2", f"no rule let {run.id} run")
        action = policy["rules"][index]["action"]
        require((run.key[0] > lost.key[0]) == (action == "resubmit"), "P2", f"{run.id} is not a {action}")
        self._timeline.coverage["action", action] += 1
        self._count(life, index)

    def _count(self, life, index):
        life.acts[index] = life.acts.get(index, 0) + 1
        budget = life.spec["policy"]["rules"][index]["budget"]
        require(life.acts[index] <= budget, "P5", f"rule {index} has acted more often than its budget of {budget}")

    def _running(self, life):
        processes = self._world.scheduler.processes.values()
        return any(p.run.life is life and p.present and p.state.alive and not p.state.gated for p in processes)
