"""The life of one object: queued, placed, running, ended. Cut off from its node, it runs on as a zombie."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from dispatch_operator.core.port import End
from simulation.runs import Rank, Run

GRACE = timedelta(seconds=10)
FOR_GOOD = 10**9
_LOSSES = (
    *(("preempted", None), ("node-lost", None), ("out-of-memory", 137), ("launch-failed", None)),
    *(("non-zero-exit", 1), ("non-zero-exit", 1), ("non-zero-exit", 75)),
)


class Process:
    def __init__(self, world, run, uid):
        self._world, self._timeline, self._memory = world, world.timeline, world.scheduler.memory
        self.uid = uid
        self._entry = self._memory.entries[uid]
        self._unreported = None
        self._native_acts = {}
        self._join(run)

    @property
    def state(self):
        return self._entry.state

    @property
    def present(self):
        return self.uid in self._memory.entries

    def proceed(self):
        """Follows up on an open or a release."""
        if not self.state.gated and self.rank.opened is None:
            self._queue()
        self._remove_if_done()

    def hold(self):
        if self.present and self.state.gated:
            self._change(held_by="an administrator")
            if self._timeline.chance(0.6):
                self._timeline.after(self._timeline.between(1, 300), self.lift)

    def lift(self):
        self._change(held_by=None)

    def stop(self):
        timeline, state = self._timeline, self.state
        if state.alive and not state.stopping:
            end = End("unknown", timeline.now(), "it was stopped")
            self._change(stopping=True, end=end, grace_until=timeline.now() + GRACE, alive=bool(state.nodes))
            slow = state.nodes and timeline.fault("slow-stop")
            timeline.after(timeline.between(20, 3000) if slow else timeline.between(0.01, 10), self._killed, self.run)

    def vanish(self):
        """A forced deletion: the object goes at once, and its processes may not."""
        if self.present:
            self.run.befell.add(("unknown", None))
            self._memory.remove(self.uid)

    def collect(self):
        """Kubernetes deletes what a deleted job owned. An outside scheduler does not."""
        if self.present and not self._world.server.sites[self.run.life.spec["backend"]].address.outside:
            self.stop()

    def _join(self, run):
        self.run, self.rank, self._running = run, Rank(self.uid), False
        run.ranks.append(self.rank)

    def _queue(self):
        self.rank.opened = self._timeline.now()
        self._later("stuck-queue", self._place)

    def _later(self, fault, step):
        timeline = self._timeline
        timeline.after(timeline.between(10, 2000) if timeline.fault(fault) else 0.01, step, self.run)

    def _wanted(self, run):
        return run is self.run and self.present and self.state.end is None

    def _place(self, run):
        if self._wanted(run):
            self.rank.placed = self._timeline.now()
            self._change(nodes=(f"node-{self._timeline.random.randrange(8)}",), placed_at=self.rank.placed)
            if not self._world.scheduler.whole and self._timeline.fault("lost-at-launch"):
                self._lose_node(on_return=partial(self._start_late, run))
            else:
                self._later("stuck-launch", self._start)

    def _start_late(self, run):
        """A node that returns starts what it was given before it hears that it should not."""
        if not self._wanted(run):
            self.rank.started = self._timeline.now()
            self._world.referee.starting(run)
            if any(other.key > run.key for other in run.life.runs.values()):
                self._timeline.coverage["zombie", "late-start"] += 1
            if (volume := self._world.volume(run.life)) and volume.resume(run):
                volume.publish(run)
        self._reconnect()
        self._start(run)

    def _start(self, run):
        if not self._wanted(run):
            return
        timeline = self._timeline
        self.rank.started, self._running = timeline.now(), True
        self._change(started_at=self.rank.started)
        self._world.referee.starting(run)
        volume, length = self._world.volume(run.life), timeline.between(2, self._world.longest_run)
        if volume and not volume.resume(run):
            self._exit(run, "non-zero-exit", 1)
            return
        if not self._world.scheduler.whole and timeline.fault("lost-node"):
            timeline.after(length * timeline.random.random(), self._cut_off)
            length *= 3
        if run.hangs:
            return
        for _ in range(2 if volume else 0):
            timeline.after(length * timeline.random.random(), self._publish, run, volume)
        ending = ("none", 0)
        if self._world.scheduler.whole and timeline.fault("unasked-requeue"):
            ending = ("requeued", None)
        elif timeline.chance(self._world.loss_rate / len(run.ranks)):
            ending = timeline.random.choice(_LOSSES)
        timeline.after(length, self._exit, run, *ending)

    def _publish(self, run, volume):
        if run is self.run and self._running:
            volume.publish(run)

    def _exit(self, run, cause, exit_code):
        if run is not self.run or not self._running:
            return
        self._timeline.note("scheduler", self.state.name, "ends:", cause, exit_code)
        self.rank.succeeded = cause == "none"
        run.befell.add((cause, exit_code))
        if cause == "none" and run.recorded_end:
            self._timeline.coverage["zombie", "late-success"] += 1
        end = End(cause, self._timeline.now(), exit_code=exit_code)
        if cause != "none":
            self._upset_peers()
        if not (self._world.scheduler.whole and not self.state.stopping and self._rerun_natively(end)):
            self._die(end)

    def _rerun_natively(self, end):
        run, referee = self.run, self._world.referee
        rule = referee.rule_for(run.life, end.cause, end.exit_code)
        if rule in run.life.offer and self._native_acts.get(rule, 0) < run.request.budgets[rule]:
            self._native_acts[rule] = self._native_acts.get(rule, 0) + 1
            referee.rerunning_natively(run, rule)
        elif end.cause != "requeued":
            return False
        self._join(Run(run.life, run.request, run.rerun + 1, chosen_uids=run.chosen_uids))
        self._change(reruns=(*self.state.reruns, end), nodes=(), placed_at=None, started_at=None)
        self._queue()
        return True

    def _upset_peers(self):
        for rank in self.run.ranks:
            if rank is not self.rank and self._timeline.chance(0.4):
                peer = self._world.scheduler.processes[rank.uid]
                self._timeline.after(self._timeline.between(0.01, 20), peer._exit, self.run, "non-zero-exit", 1)

    def _killed(self, run):
        if self.state.unreachable_since is None and run is self.run:
            self._die(self.state.end)

    def _die(self, end):
        self._running = False
        if self.state.unreachable_since:
            self._unreported = end
        else:
            self._change(end=end, alive=False)
            self._remove_if_done()

    def _cut_off(self):
        if self._running:
            self._lose_node(on_return=self._reconnect)

    def _lose_node(self, on_return):
        timeline = self._timeline
        seconds = FOR_GOOD if timeline.chance(0.3) else timeline.between(5, 3000)
        self.rank.outages.append((timeline.now(), timeline.now() + timedelta(seconds=seconds + 0.001)))
        self._change(unreachable_since=timeline.now())
        self._upset_peers()
        if seconds != FOR_GOOD:
            timeline.after(seconds, on_return)

    def _reconnect(self):
        self._change(unreachable_since=None)
        if self._unreported or self.state.stopping:
            self._die(self._unreported or self.state.end)

    def _remove_if_done(self):
        state = self.state
        if self.present and state.stopping and not (state.alive or state.retained):
            self._memory.remove(self.uid)

    def _change(self, **fields):
        if self.present:
            self._timeline.note("scheduler", self.state.name, *(f"{k}={v}" for k, v in fields.items()))
            self._memory.change(self.uid, **fields)

    def with_activity(self, shown):
        """The object as a search for signs of life shows it."""
        if shown.started_at is None or shown.end or self.state.unreachable_since:
            return shown
        return replace(shown, active_at=shown.started_at if self.run.hangs else self._timeline.now())
