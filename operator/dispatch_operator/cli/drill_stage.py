"""The operator's own `decide`, over a scheduler that does at once what it is told, on a clock that skips waits."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, islice
from typing import assert_never

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.vocabulary import AnswerAction
from dispatch_operator.cli.drill_script import Ending
from dispatch_operator.core.effects import Announce, Deliver
from dispatch_operator.core.job.decide import decide
from dispatch_operator.core.job.effects import Create, JobEffect, Open, Protect, Release, Stop
from dispatch_operator.core.job.inputs import Job, JobObservation, Prerequisite
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import End, Found, JobRef, Object, Request

_MAX_PASSES = 50


class Stage:
    """One job, from its first execution on. Every method leaves the operator at rest."""

    request: Request
    """What the scheduler was last asked for."""

    def __init__(self, ref: JobRef, spec: JobSpec, site: Site) -> None:
        self.now = datetime(2000, 1, 1, tzinfo=UTC)
        self.record = JobStatus()
        self._job = Job(ref, 1, spec.model_copy(update={"plan_only": False}), spec_hash="drill")
        self._given = JobObservation(site, {name: Prerequisite(name, "succeeded") for name in spec.after})
        # One object stands for all ranks, and it has always ended before the next is made.
        self._object: Object | None = None
        self._come_to_rest()

    def end(self, ending: Ending, *, rerun_by_scheduler: bool) -> None:
        assert self._object is not None, "a planned job is submitted"
        nodes = () if ending.cause == "no-capacity" else self._object.nodes
        end = End(ending.cause, self.now, exit_code=ending.exit_code, rank=0, node=next(iter(nodes), None))
        if rerun_by_scheduler:
            # Even past the budget: whether a rerun stands is for `decide` to say.
            self._object = replace(self._object, reruns=(*self._object.reruns, end))
        else:
            self._object = replace(self._object, nodes=nodes, end=end, alive=False)
        self._come_to_rest()

    def answer(self, action: AnswerAction) -> None:
        target = self.record.hold.instance if self.record.hold and action == "release" else None
        self._job = replace(
            self._job, answers=[Answer(id=f"a{len(self.record.answers)}", action=action, target=target)]
        )
        self._come_to_rest()

    def cancel(self) -> None:
        self._job = replace(self._job, cancel=True)
        self._come_to_rest()

    def wait_until(self, moment: datetime) -> None:
        self.now = max(self.now, moment)
        self._come_to_rest()

    def _come_to_rest(self) -> None:
        for _ in range(_MAX_PASSES):
            before = self._job, self.record, self._object, self.now
            seen = replace(self._given, found=Found([self._object] if self._object else ()))
            decision = decide(self._job, self.record, seen, self.now)
            self.record = decision.record
            for effect in decision.effects:
                self._carry_out(effect)
            if self.record.recovery:
                self.now = max(self.now, self.record.recovery.not_before)
            if before == (self._job, self.record, self._object, self.now):
                return
        raise AssertionError("the operator does not come to rest")

    def _carry_out(self, effect: JobEffect | Announce | Deliver) -> None:
        match effect:
            case Create(request):
                name = f"{request.submission}-{request.attempt}"
                self.request, self._object = (
                    request,
                    Object(name, name, request.submission, request.attempt, gated=True),
                )
            case Open(target):
                self._object = replace(
                    target, gated=False, nodes=self._nodes(), placed_at=self.now, started_at=self.now
                )
            case Stop(target):
                self._object = replace(target, alive=False, stopping=True, end=End("unknown", self.now))
            case Protect(wanted):
                self._job = replace(self._job, protected=wanted)
            case Release() | Announce() | Deliver():
                pass
            case _:
                assert_never(effect)

    def _nodes(self) -> tuple[str, ...]:
        free = (node for number in count(1) if (node := f"node-{number}") not in self.request.avoid_nodes)
        return tuple(self.request.same_nodes or islice(free, self.request.spec.nodes))
