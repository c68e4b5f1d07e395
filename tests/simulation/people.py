"""People. In the storm they do anything at any moment; afterwards, just what status tells them to."""

import json
import shlex

from dispatch_operator.api.job import Answer
from simulation.rest import standing
from simulation.scenario import draw_job


class People:
    def __init__(self, world):
        self._world, self._timeline, self._server = world, world.timeline, world.server

    def apply(self, name, after=()):
        if name in self._server.jobs:
            return
        timeline = self._timeline
        spec, settings = draw_job(timeline, whole=self._world.scheduler.whole)
        life = self._server.apply(name, spec | ({"after": list(after)} if after else {}), settings)
        timeline.coverage["job", "after" if after else "alone"] += 1
        for fault, deed in (
            ("cancel", self._cancel),
            ("deletion", self._delete),
            ("changed-spec", self._change_spec),
            ("foreign-object", self._add_foreign),
            *[("stray-answer", self._answer_at_random)] * 3,
        ):
            if timeline.fault(fault):
                timeline.after(timeline.between(0.03, 600), deed, life)
        for _ in range(timeline.random.choice((0, 0, 3))):
            timeline.after(timeline.between(20, 900), self.follow_advice, life)

    def follow_advice(self, life):
        """Runs the commands that status gives, and lifts the holds that it names. Says whether there were any."""
        status = life.status
        texts = [status["message"]] if "hold" in status else []
        if "change it back" in status.get("message", ""):
            self._server.edit(life, spec_hash=status["specHash"])
        for key, escalation in standing(life).items() if life.exists else ():
            if key.startswith("admin-held"):
                texts.append(None)
            elif not key.startswith("overdue") and ("ackedAt" not in escalation or '"ack"' not in escalation["detail"]):
                texts.append(escalation["detail"])
        for text in texts:
            if text is None:
                for process in self._world.scheduler.processes.values():
                    if process.run.life is life and process.state.held_by:
                        process.lift()
            else:
                patch = json.loads(shlex.split(text[text.rindex("kubectl patch") :])[-1])
                self._answer(life, Answer(**patch["spec"]["answers"][0]))
        return bool(texts) and life.exists

    def _answer(self, life, answer):
        self._timeline.note("person", "answers", life.ref.name, answer.document())
        life.answers.append(answer)
        # A GitOps tool may have reverted the earlier ones.
        kept = [] if self._timeline.fault("stray-answer") else life.stored.subject.answers
        self._server.edit(life, answers=[*(other for other in kept if other.id != answer.id), answer])

    def _answer_at_random(self, life):
        pick = self._timeline.random.choice
        known = [escalation["id"] for escalation in life.status.get("escalations", ())]
        guesses = ["hold-1000000", "hold-2000000", "all-unknown:1", "unmatched:1/1", "cleanup-deadline"]
        action = pick(("release", "release", "abandon", "abandon", "ack", "ack", "give-up"))
        self._answer(life, Answer(id=f"a{self._timeline.number()}", action=action, target=pick(known * 3 + guesses)))

    def _cancel(self, life):
        self._timeline.note("person", "cancels", life.ref.name)
        self._server.edit(life, cancel=True)

    def _delete(self, life):
        self._timeline.note("person", "deletes", life.ref.name)
        self._server.edit(life, deleting=True)
        if self._timeline.chance(0.5):
            self._timeline.after(self._timeline.between(0.01, 100), self._apply_again, life.ref.name)

    def _apply_again(self, name):
        if name not in self._server.jobs:
            self._timeline.coverage["job", "made-again"] += 1
            self.apply(name)

    def _change_spec(self, life):
        """Inside `pod`, where the CRD cannot freeze it."""
        self._timeline.note("person", "changes the spec of", life.ref.name)
        self._server.edit(life, spec_hash="changed")

    def _add_foreign(self, life):
        for _ in range(20 if self._timeline.chance(0.02) else 1):
            self._world.scheduler.add_foreign(life, f"stranger-{self._timeline.number()}")
