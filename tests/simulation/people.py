"""People. In the storm they do anything at any moment; afterwards, just what status tells them to."""

import json
import shlex

from dispatch_operator.api.job import Answer
from simulation.checks.record import in_force
from simulation.fallbacks import draw_destinations
from simulation.later_release import LaterRelease
from simulation.scenario import draw_job


class People:
    def __init__(self, world):
        self._world, self._timeline, self._server = world, world.timeline, world.server
        self._later_release = LaterRelease(world)

    def apply(self, name, after=()):
        if name in self._server.jobs:
            return
        timeline, backends = self._timeline, self._world.backends
        spec, settings = draw_job(timeline, self._world.theme, one_object=backends[0].scheduler.one_object)
        spec |= {"after": list(after)} if after else {}
        job = self._server.apply(name, spec, draw_destinations(timeline, spec, settings, backends))
        timeline.coverage["job", "after" if after else "alone"] += 1
        for fault, action in (
            ("cancel", self._cancel),
            ("deletion", self._delete),
            ("changed-spec", self._change_spec),
            ("foreign-object", self._add_foreign),
            *[("stray-answer", self._answer_at_random)] * 3,
        ):
            if timeline.fault(fault):
                timeline.after(timeline.between(0.03, 600), action, job)
        for fault, action in (
            *[("unknown-field", self._later_release.add_field)] * 4,
            ("unknown-plan-field", self._later_release.add_plan_field),
            ("unknown-value", self._later_release.change_value),
        ):
            if timeline.fault(fault):
                timeline.after(timeline.between(0.08, 150), action, job)
        for _ in range(timeline.random.choice((0, 0, 3)) + self._world.theme.people_look):
            timeline.after(timeline.between(20, 900), self.follow_advice, job)

    def set_ttl(self, job, ttl):
        self._timeline.note("person", "sets ttlAfterFinished of", job.ref.name, "to", ttl)
        self._server.edit(job, ttl=ttl)

    def follow_advice(self, job):
        """Runs the commands that status gives, and lifts the holds that it names. Says whether there were any."""
        status = job.status
        if job.exists and not job.understood:
            if "outcome" not in status and self._timeline.chance(0.4):
                self._cancel(job)
            else:
                self._later_release.repair(job)
            return True
        texts = [status["message"]] if "hold" in status and status["phase"] == "Held" else []
        if "change it back" in status.get("message", ""):
            self._server.edit(job, spec_hash=status["specHash"])
        for key, escalation in in_force(status).items() if job.exists else ():
            if key.startswith("admin-held"):
                texts.append(None)
            elif not key.startswith(("overdue", "unreadable-record")) and (
                "ackedAt" not in escalation or '"ack"' not in escalation["detail"]
            ):
                texts.append(escalation["detail"])
        for text in texts:
            if text is None:
                for process in self._world.processes(job):
                    if process.state.held_by:
                        process.lift_hold()
            else:
                patch = json.loads(shlex.split(text[text.rindex("kubectl patch") :])[-1])
                self._answer(job, Answer(**patch["spec"]["answers"][0]))
        return bool(texts) and job.exists

    def _answer(self, job, answer):
        self._timeline.note("person", "answers", job.ref.name, answer.document())
        job.answers.append(answer)
        # A GitOps tool may have reverted the earlier ones.
        kept = [] if self._timeline.fault("stray-answer") else job.stored.subject.answers
        self._server.edit(job, answers=[*(other for other in kept if other.id != answer.id), answer])

    def _answer_at_random(self, job):
        pick = self._timeline.random.choice
        known = [escalation["id"] for escalation in job.status.get("escalations", ())]
        guesses = ["hold-1000000", "hold-2000000", "all-unknown:1", "unmatched:1/1", "cleanup-deadline"]
        action = pick(("release", "release", "abandon", "abandon", "ack", "ack", "give-up"))
        self._answer(job, Answer(id=f"a{self._timeline.number()}", action=action, target=pick(known * 3 + guesses)))

    def _cancel(self, job):
        self._timeline.note("person", "cancels", job.ref.name)
        self._server.edit(job, cancel=True)

    def _delete(self, job):
        self._timeline.note("person", "deletes", job.ref.name)
        self._server.edit(job, deleting=True)
        if self._timeline.chance(0.5):
            self._timeline.after(self._timeline.between(0.01, 100), self._apply_again, job.ref.name)

    def _apply_again(self, name):
        if name not in self._server.jobs:
            self._timeline.coverage["job", "made-again"] += 1
            self.apply(name)

    def _change_spec(self, job):
        """Inside `pod`, where the CRD cannot freeze it."""
        self._timeline.note("person", "changes the spec of", job.ref.name)
        self._server.edit(job, spec_hash="changed")

    def _add_foreign(self, job):
        schedulers = self._world.schedulers
        scheduler = self._timeline.random.choice(schedulers) if schedulers[1:] else schedulers[0]
        for _ in range(20 if self._timeline.chance(0.02) else 1):
            scheduler.add_foreign(job, f"foreign-{self._timeline.number()}")
