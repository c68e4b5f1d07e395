"""One seeded run: a batch under faults and meddling, then a calm in which it must end.

`PYTHONPATH=tests python -m batch.storm FIRST [LAST]` runs seeds, and prints the steps of one that fails.
"""

import sys
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from random import Random

from batch.processes import BatchProcess, backend
from batch.referee import UNKNOWN_FIELD, Referee
from batch.server import BATCHES, JOBS, merged
from batch.world import NAME, World, sweep
from dispatch_operator.kube.api import ApiError
from simulation.checks.record import in_force
from simulation.timeline import BrokenPromise, require

WIRE_FAULTS = ("crash-before", "crash-after", "lost-request", "lost-reply", "late-create", "conflict", "refused")
MEDDLING = ("delete", "force", "only", "retry-failed", "resume", "release", "ack", "cancel", "scheduler-refuses")
# These last until they are drawn again, or until the calm.
LASTING = ("denial", "unknown-plan-field")
FAULTS = (*WIRE_FAULTS, *MEDDLING, *LASTING, "stale-cache", "meanwhile")
RULES = (
    {"causes": ["preempted"], "action": "resubmit", "budget": 1},
    {"causes": ["node-lost"], "action": "hold", "holdFor": "1h"},
)
TEMPLATE = {"submit": {"maxRetries": 2}, "unresolvedAge": "20s"}
GANG = {"nodes": 2, "gang": {"timeout": "2s"}, "launchLimit": "10s"}
MOVING = ({"causes": ["preempted"], "action": "resubmit", "budget": 3, "fallBack": True}, RULES[1])
FALLBACKS = [{"name": "campus", "backend": "far"}, {"name": "home", "backend": "lab", "queue": "slow"}]


class Crash(BaseException):
    pass


class Storm(World):
    def __init__(self, seed):
        super().__init__(backend("far", outside=True))
        self.random = random = Random(seed)
        self.struck, self.steps, self._late = Counter(), [], []
        # Each run leaves some faults out, so that the others are not drowned.
        self._rates = {fault: random.choice([0, 0.03, 0.1, 0.2]) for fault in FAULTS}
        self._rates |= {"cancel": self._rates["cancel"] / 15, "stale-cache": random.choice([0, 0.5, 0.9])}
        self._denies = False
        self._total, most_active = random.randint(3, 12), random.randint(1, 3)
        self.referee = Referee(self, self._total, most_active)
        self.scheduler.on_start = self.referee.started
        fields = {"shuffle": True, "seed": seed, "maxActiveJobs": most_active, "asArray": random.random() < 0.15}
        fields |= {"jobDelay": random.choice(["none", "none", "5s"]), "template": TEMPLATE}
        if not fields["asArray"] and random.random() < 0.25:
            fields["template"], self.scheduler.room = TEMPLATE | GANG, random.randint(2, 3)
        moves = seed % 3 == 2 and "gang" not in fields["template"]
        self._causes = ["none"] * 4 + ["preempted"] * (6 if moves else 1) + ["node-lost"]
        if moves:
            fields["template"] = TEMPLATE | {"fallbacks": FALLBACKS}
        self.spec = sweep(self._total, random.randint(2, 4), *(MOVING if moves else RULES), **fields)

    def play(self):
        self.server.create(BATCHES, {"metadata": {"name": NAME}, "spec": self.spec})
        for _ in range(self.random.randint(30, 150)):
            self._look()
            self._go_on()
        self._calm()
        self.referee.at_rest()
        return self

    def settle(self):
        """In the storm nothing waits for the operator."""
        return self if self._rates else super().settle()

    def wire(self, method, path, body):
        request = f"{method} {path.partition('/team/')[2]}"
        creating = request == f"POST {JOBS}"
        self.steps.append(f"{request} {body['metadata']['name'] if creating else ''}")
        if self._strikes("meanwhile"):
            self._go_on()
        if self._strikes("crash-before"):
            raise Crash
        if self._denies and request.startswith(f"PATCH {JOBS}"):
            self.referee.denied_at = self.now
            raise ApiError(403, "denied by a policy")
        if creating and self._strikes("refused"):
            raise ApiError(self.random.choice([429, 429, 403]), "refused")
        if creating and self._strikes("late-create"):
            self._late.append(body)
            raise ApiError(0, "no answer")
        if self._strikes("lost-request"):
            raise ApiError(0, "no answer")
        if method == "PUT" and self._strikes("conflict"):
            self.server.patch(BATCHES, NAME, {})
        answer = self.server.handle(method, path, body)
        if self._strikes("crash-after"):
            raise Crash
        if self._strikes("lost-reply"):
            raise ApiError(0, "no answer")
        return answer

    def _strikes(self, fault, scale=1):
        if struck := self.random.random() < self._rates.get(fault, 0) * scale:
            self.struck[fault] += 1
            self.steps.append(f"  {fault}")
        return struck

    def _look(self):
        process = self.batch_process
        process.catch_up(self.random.randint(0, 1) if self._strikes("stale-cache") else None)
        try:
            for key in process.ready():
                process.look(key)
        except Crash:
            process.stop()
            self.batch_process = BatchProcess(self, self.wire)

    def _go_on(self):
        """A little of all that is not the batch's loop."""
        random = self.random
        self.now += timedelta(seconds=random.choice([0.01, 0.5, 2, 10]))
        for _ in range(random.randint(0, 3)):
            self.job_process.catch_up()
            for key in self.job_process.ready():
                self.job_process.look(key)
        self.scheduler.fill()
        for entry in self.scheduler.running():
            if random.random() < 0.3:
                cause = random.choice(self._causes)
                after = None if cause == "none" else random.randint(0, 2)
                self.scheduler.run(entry, lambda task: random.random() < 0.3, cause, after)
        if self._late and random.random() < 0.1:
            self._land()
        for what in MEDDLING:
            if self._strikes(what, scale=0.4):
                self._meddle(what)
        if self._strikes("denial", scale=0.1):
            self._denies = not self._denies
        if "startedAt" in self.status and self._strikes("unknown-plan-field", scale=0.1):
            self._set_unknown_field(not self.referee.has_unknown_field)

    def _set_unknown_field(self, present):
        self.referee.has_unknown_field = present
        batch = merged(self.server.objects[BATCHES][NAME], {"status": {"plan": {UNKNOWN_FIELD: present or None}}})
        self.server.handle("PUT", f"/namespaces/team/{BATCHES}/{NAME}/status", batch)

    def _land(self):
        with suppress(ApiError):
            self.server.create(JOBS, self._late.pop(self.random.randrange(len(self._late))))

    def _meddle(self, what):
        random = self.random
        if what in ("delete", "force"):
            for job in random.sample(list(self.jobs.values()), min(len(self.jobs), 1)):
                self._remove(job, force=what == "force")
        elif what == "only":
            some = ",".join(map(str, random.sample(range(self._total), random.randint(1, self._total))))
            self.edit(only=random.choice([some, None]))
        elif what == "cancel":
            self.edit(cancel=True) if random.random() < 0.5 else self.answer("give-up")
        elif what == "scheduler-refuses":
            self.scheduler.replies = [random.choice(["temporary", "fatal"])]
        else:
            self.answer(what, random.choice([e["id"] for e in self.status.get("escalations", ())] or [None]))

    def _remove(self, job, force):
        if force:
            self.referee.forcing(job)
            # As the garbage collector would.
            for uid in [uid for uid, e in self.scheduler.entries.items() if e.job.uid == job["metadata"]["uid"]]:
                self.scheduler.remove(uid)
        self.delete(job["metadata"]["name"], force)

    def _calm(self):
        """A person who answers only what calls: a batch that is stuck in silence stays so."""
        self._rates, self.scheduler.replies = {}, []
        self.steps.append("calm")
        self.edit(only=None)
        if self._denies or self.referee.has_unknown_field:
            self.wait("1m").referee.after_waiting()
            self._denies = False
        if self.referee.has_unknown_field:
            self._set_unknown_field(False)
        for _ in range(100):
            while self._late:
                self._land()
            self.settle().finish().wait("5m")
            holding = [key for key in in_force(self.status) if key.startswith(("jobs:held", "jobs:overdue"))]
            if self.record.stopped_by:
                self.answer("resume")
            elif holding and self.record.phase == "Held":
                self.answer("release", holding[-1])
            elif not self.running and self.next_deadline() is None:
                return
        require(False, "ends", self.record.message)


def main(first, last=None):
    for seed in range(first, (last or first) + 1):
        storm = Storm(seed)
        try:
            storm.play()
        except (BrokenPromise, Exception):
            print(*storm.steps, storm.spec, storm.status, f"seed {seed}", sep="\n")
            raise


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
