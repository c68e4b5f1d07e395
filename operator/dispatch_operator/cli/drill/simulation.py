"""Runs the operator's own `decide` against a simulated scheduler, which obeys at once, and a clock that skips waits."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any, assert_never

from dispatch_operator.api.after import JOB, parse_entry
from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import AnswerAction, Cause
from dispatch_operator.cli.drill.events import ExecutionEnd
from dispatch_operator.cli.drill.output import output_for
from dispatch_operator.core.diagnosis.signatures import NODE_UNHEALTHY
from dispatch_operator.core.effects import Announce, Deliver, Expire
from dispatch_operator.core.inputs import Prerequisite
from dispatch_operator.core.job.decide import decide
from dispatch_operator.core.job.effects import Create, Delete, JobEffect, Lift, Open, Protect, Release, Stop
from dispatch_operator.core.job.inputs import Job, JobObservation
from dispatch_operator.core.job.record import live_execution
from dispatch_operator.core.job.recover.policy import QUICK_LOSS
from dispatch_operator.core.job.run.losses import SCHEDULING_TIME
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import End, Found, JobRef, Object, Reported, Request

_MAX_RECONCILES = 50


class Simulation:
    """One job, from its first execution on. Each method returns once `decide` has nothing more to do."""

    request: Request
    """What the scheduler was last asked for."""

    def __init__(self, ref: JobRef, spec: JobSpec, sites: Sequence[Site]) -> None:
        """`sites` has the spec's, and then each fallback's."""
        self.now = datetime(2000, 1, 1, tzinfo=UTC)
        self.record = JobStatus()
        self._job = Job(
            ref, 1, spec.model_copy(update={"plan_only": False}), spec_hash="drill", ttl=spec.ttl_after_finished
        )
        succeeded = {entry: Prerequisite(entry, "succeeded", parse_entry(entry)[0] or JOB) for entry in spec.after}
        self._observation = JobObservation(
            sites[0], fallback_sites=sites[1:], prerequisites=succeeded, progress={} if spec.checkpoint else None
        )
        # One for each rank. They have always ended before the next are made.
        self._objects: dict[str, Object] = {}
        self._has_room = True
        self._unplaced = self.record, self._objects
        self._wake_at: datetime | None = None
        self._reconcile_until_stable()

    def end(self, ending: ExecutionEnd, *, rerun_by_scheduler: bool) -> datetime:
        """Ends rank 0, or every rank if it is a success, after too long to count as a crash loop.

        Returns when the end was final.
        """
        self.now = ended_at = self.now + QUICK_LOSS
        first = next(iter(self._objects.values()))
        nodes = () if ending.cause == "no-capacity" else first.nodes
        end = End(ending.cause, ended_at, exit_code=ending.exit_code, rank=0, node=next(iter(nodes), None))
        self._change_all(started_at=ended_at)
        if (progress := self._observation.progress) is not None:
            self._observation = replace(
                self._observation, progress={self.record.executions[-1].id: Reported(), **progress}
            )
        if ending.reason:
            self._show_reason(first, ending.reason)
        if ending.reason not in (None, NODE_UNHEALTHY) and self._leave_a_peer_behind(ending.cause):
            nodes, end = first.nodes, replace(end, cause="non-zero-exit", exit_code=1, node=first.nodes[0])
        if rerun_by_scheduler:
            # It is rerun even if the budget is spent, since `decide` is what stops a rerun that is one too many.
            self._change_all(reruns=(*first.reruns, end))
        elif ending.cause == "none" or self.request.resolved.array:
            self._change_all(end=end, alive=False)
        else:
            self._change(first, nodes=nodes, end=end, alive=False)
        self._reconcile_until_stable()
        while self._wake_at and self.record.executions[-1].provisional:
            self.wait_until(ended_at := self._wake_at)
        return ended_at

    def place_partly(self) -> datetime:
        """Goes back to when the execution was opened, and gives only rank 0 a node. Returns when that has an effect."""
        record, self._objects = self._unplaced[0], dict(self._unplaced[1])
        self.record = record.model_copy(update={"escalations": self.record.escalations, "answers": self.record.answers})
        epoch, escalations = record.executions[-1].epoch, len(self.record.escalations)
        self._has_room, until = False, self.now
        self._reconcile_until_stable()
        while self._wake_at and (execution := live_execution(self.record)) and execution.epoch == epoch:
            if len(self.record.escalations) > escalations and not self.request.resolved.gang:
                break
            self.wait_until(until := self._wake_at)
        self._has_room = True
        while self._wake_at and not (live_execution(self.record) or self.record.outcome or self.record.hold):
            self.wait_until(self._wake_at)
        self._reconcile_until_stable()
        return until

    def silence_node(self) -> datetime:
        """Rank 0's node falls silent. Returns when it counted as lost."""
        since, first = self.now, next(iter(self._objects.values()))
        self.now = lost_at = since + span(self.request.resolved.node_silent_after or "0")
        self._change(first, silent_since=since, unreachable_since=since)
        self._reconcile_until_stable()
        return lost_at

    def publish(self, step: int) -> None:
        """The running execution publishes the step, late enough for the operator to record that at once."""
        self.now += QUICK_LOSS
        execution = self.record.executions[-1]
        highest = max(step, execution.checkpoint or 0)
        reported = Reported(step=step, step_at=self.now, published=highest, published_at=self.now)
        self._observation = replace(self._observation, progress={execution.id: reported})
        self._reconcile_until_stable()

    def answer(self, action: AnswerAction) -> None:
        target = self.record.hold.instance if self.record.hold and action == "release" else None
        self._job = replace(
            self._job, answers=[Answer(id=f"a{len(self.record.answers)}", action=action, target=target)]
        )
        self._reconcile_until_stable()

    @property
    def ttl(self) -> str | None:
        return self._job.ttl

    def cancel(self) -> None:
        self._job = replace(self._job, cancel=True)
        self._reconcile_until_stable()

    def wait_until(self, time: datetime) -> None:
        self.now = max(self.now, time)
        self._reconcile_until_stable()

    def _show_reason(self, first: Object, reason: str) -> None:
        if reason == NODE_UNHEALTHY:
            self._change(first, unhealthy=tuple((node, "marked for a drill") for node in first.nodes))
        else:
            signatures = [*self.request.spec.policy.signatures, *self.request.resolved.signatures]
            tails = {(first.uid, len(first.reruns)): [output_for(reason, signatures, self.now)]}
            self._observation = replace(self._observation, tails=tails)

    def _leave_a_peer_behind(self, cause: Cause) -> bool:
        """These causes have a reason only if a rank printed an error and exited while it waited for a peer."""
        (first, *peers), resolved, since = self._objects.values(), self.request.resolved, self.now - SCHEDULING_TIME
        possible = cause == "launch-failed" or (cause == "no-capacity" and not resolved.gang)
        if not (possible and peers) or resolved.array:
            return False
        self._change(first, started_at=since)
        # A peer that is placed only as rank 0 exits had no node in time.
        placed_at = self.now if cause == "no-capacity" else since
        self._change(peers[-1], placed_at=placed_at, started_at=None, waiting="it has to wait")
        return True

    def _reconcile_until_stable(self) -> None:
        for _ in range(_MAX_RECONCILES):
            before = self._job, self.record, dict(self._objects), self.now
            self._schedule()
            seen = replace(self._observation, found=Found(list(self._objects.values())))
            decision = decide(self._job, self.record, seen, self.now)
            self.record, self._wake_at = decision.record, decision.wake_at
            for effect in decision.effects:
                self._carry_out(effect)
            if self.record.recovery:
                self.now = max(self.now, self.record.recovery.not_before)
            if before == (self._job, self.record, self._objects, self.now):
                return
        raise AssertionError("`decide` keeps changing the job")

    def _carry_out(self, effect: JobEffect | Announce | Deliver | Expire) -> None:
        match effect:
            case Create(request):
                self.request, self._objects = request, {}
                for rank in range(request.spec.nodes):
                    name = f"{request.submission}-{request.attempt}-{rank}"
                    made = Object(name, name, request.submission, request.attempt, rank, gated=True)
                    self._objects[name] = replace(made, at_barrier=request.resolved.gang is not None)
            case Open(target):
                self._change(target, gated=False)
                self._unplaced = self.record, self._objects
            case Lift(target):
                self._change(target, at_barrier=False, started_at=self.now)
            case Stop(target):
                self._change(target, alive=False, stopping=True, end=End("unknown", self.now))
            case Protect(wanted):
                self._job = replace(self._job, protected=wanted)
            case Announce(key):
                self._observation = replace(self._observation, announced={*self._observation.announced, key})
            case Release() | Delete() | Deliver() | Expire():
                pass
            case _:
                assert_never(effect)

    def _schedule(self) -> None:
        waiting = [obj for obj in self._objects.values() if obj.alive and not (obj.gated or obj.placed_at)]
        if not waiting:
            return
        # `_unplaced` keeps the objects as they were.
        self._objects = dict(self._objects)
        free = (node for number in count(1) if (node := f"node-{number}") not in self.request.avoid_nodes)
        nodes = self.request.same_nodes or list(islice(free, self.request.spec.nodes))
        for obj in waiting:
            if self._has_room or obj.rank == 0:
                node, started_at = nodes[obj.rank or 0], None if obj.at_barrier else self.now
                self._change(obj, nodes=(node,), placed_at=self.now, started_at=started_at, waiting=None)
            else:
                self._change(obj, waiting="no node has room")

    def _change(self, target: Object, **fields: Any) -> None:
        self._objects[target.uid] = replace(self._objects[target.uid], **fields)

    def _change_all(self, **fields: Any) -> None:
        for target in self._objects.values():
            self._change(target, **fields)
