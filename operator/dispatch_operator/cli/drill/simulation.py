"""Runs the operator's own `decide` against a simulated scheduler, which obeys at once, and a clock that skips waits."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, islice
from typing import assert_never

from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.vocabulary import AnswerAction
from dispatch_operator.cli.drill.events import ExecutionEnd
from dispatch_operator.core.effects import Announce, Deliver
from dispatch_operator.core.job.decide import decide
from dispatch_operator.core.job.effects import Create, Delete, JobEffect, Lift, Open, Protect, Release, Stop
from dispatch_operator.core.job.inputs import Job, JobObservation, Prerequisite
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import End, Found, JobRef, Object, Request

_MAX_RECONCILES = 50


class Simulation:
    """One job, from its first execution on. Each method returns once `decide` has nothing more to do."""

    request: Request
    """What the scheduler was last asked for."""

    def __init__(self, ref: JobRef, spec: JobSpec, site: Site) -> None:
        self.now = datetime(2000, 1, 1, tzinfo=UTC)
        self.record = JobStatus()
        self._job = Job(ref, 1, spec.model_copy(update={"plan_only": False}), spec_hash="drill")
        self._observation = JobObservation(site, {name: Prerequisite(name, "succeeded") for name in spec.after})
        # One object stands for all ranks, and it has always ended before the next is made.
        self._object: Object | None = None
        self._reconcile_until_stable()

    def end(self, ending: ExecutionEnd, *, rerun_by_scheduler: bool) -> None:
        assert self._object is not None, "a planned job is submitted"
        nodes = () if ending.cause == "no-capacity" else self._object.nodes
        end = End(ending.cause, self.now, exit_code=ending.exit_code, rank=0, node=next(iter(nodes), None))
        if rerun_by_scheduler:
            # It is rerun even if the budget is spent, since `decide` is what stops a rerun that is one too many.
            self._object = replace(self._object, reruns=(*self._object.reruns, end))
        else:
            self._object = replace(self._object, nodes=nodes, end=end, alive=False)
        self._reconcile_until_stable()

    def answer(self, action: AnswerAction) -> None:
        target = self.record.hold.instance if self.record.hold and action == "release" else None
        self._job = replace(
            self._job, answers=[Answer(id=f"a{len(self.record.answers)}", action=action, target=target)]
        )
        self._reconcile_until_stable()

    def cancel(self) -> None:
        self._job = replace(self._job, cancel=True)
        self._reconcile_until_stable()

    def wait_until(self, time: datetime) -> None:
        self.now = max(self.now, time)
        self._reconcile_until_stable()

    def _reconcile_until_stable(self) -> None:
        for _ in range(_MAX_RECONCILES):
            before = self._job, self.record, self._object, self.now
            seen = replace(self._observation, found=Found([self._object] if self._object else ()))
            decision = decide(self._job, self.record, seen, self.now)
            self.record = decision.record
            for effect in decision.effects:
                self._carry_out(effect)
            if self.record.recovery:
                self.now = max(self.now, self.record.recovery.not_before)
            if before == (self._job, self.record, self._object, self.now):
                return
        raise AssertionError("`decide` keeps changing the job")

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
            case Lift() | Release() | Delete() | Announce() | Deliver():
                pass
            case _:
                assert_never(effect)

    def _nodes(self) -> tuple[str, ...]:
        free = (node for number in count(1) if (node := f"node-{number}") not in self.request.avoid_nodes)
        return tuple(self.request.same_nodes or islice(free, self.request.spec.nodes))
