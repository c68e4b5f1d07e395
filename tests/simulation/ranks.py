"""One object on the scheduler: queued, placed, running, ended. Cut off from its node, it runs on as a zombie."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from dispatch_operator.core.port import End
from simulation.rules import rule_for
from simulation.runs import Rank, Run
from simulation.timeline import NEVER

GRACE = timedelta(seconds=10)
# How long past its grace period the operator may wait for an object that still shows as alive.
KILL_MARGIN = timedelta(seconds=30)
FOREVER = 10**9
# A rank that is preempted, or loses a child process to the OOM killer, may still exit with code 0.
_LOSSES = (
    *(("preempted", None), ("preempted", 0), ("node-lost", None), ("out-of-memory", 137), ("out-of-memory", 0)),
    *(("launch-failed", None), *[("non-zero-exit", 1), ("non-zero-exit", 75)] * 2),
)


class Process:
    def __init__(self, world, run, uid):
        self._world, self._timeline, self._memory = world, world.timeline, world.scheduler.memory
        self.uid = uid
        self._entry = self._memory.entries[uid]
        self._unreported = None
        self._stopped_from_outside = False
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
        if not self.state.gated and self.rank.opened == NEVER:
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
        if not state.alive or state.stopping:
            return
        if self._world.scheduler.one_object and not state.gated and timeline.fault("rerun-before-stop"):
            cause, exit_code = timeline.random.choice(_LOSSES)
            if not self._rerun_natively(self._end(cause, exit_code)):
                self._rerun_natively(self._end("requeued", None))
        self._terminate(End("unknown", timeline.now(), "it was stopped"))
        if self._running and timeline.fault("clean-exit-on-stop"):
            timeline.after(timeline.between(0.001, 1), self._exit, self.run, "none", 0)

    def stop_from_outside(self):
        """A person deletes it. It saves its work and exits with code 0, which is not a success."""
        if self.present and self._running and not self.state.stopping:
            self._stopped_from_outside = True
            end = End("unknown", self._timeline.now(), "someone deleted it", exit_code=0)
            self.rank.ends.append((end, end.at))
            self._terminate(end)

    def vanish(self):
        """A forced deletion: the object goes at once, and its processes may not."""
        if self.present:
            self.rank.ends.append((End("unknown"), self._timeline.now()))
            self._remove()

    def collect(self):
        """Kubernetes deletes what a deleted job owned. An outside scheduler does not."""
        if self.present and not self._world.server.sites[self.run.job.spec["backend"]].address.outside:
            self.stop()

    def _terminate(self, end):
        timeline, placed = self._timeline, bool(self.state.nodes)
        self.rank.told_to_stop = timeline.now()
        self._change(stopping=True, end=end, grace_until=timeline.now() + GRACE, alive=placed)
        slow = placed and timeline.fault("slow-stop")
        timeline.after(timeline.between(20, 3000) if slow else timeline.between(0.1, 10), self._killed, self.run)

    def _join(self, run):
        self.run, self.rank, self._running = run, Rank(self.uid, self.state.rank), False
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
            count = run.job.spec["nodes"] if self._world.scheduler.one_object else 1
            self.rank.nodes = tuple(f"node-{self._timeline.random.randrange(8)}" for _ in range(count))
            self._change(nodes=self.rank.nodes, placed_at=self.rank.placed)
            if not self._world.scheduler.one_object and self._timeline.fault("lost-at-launch"):
                self._lose_node(on_return=partial(self._start_late, run))
            else:
                self._later("stuck-launch", self._start)

    def _start_late(self, run):
        """A node that returns starts what it was given before it hears that it should not."""
        if not self._wanted(run):
            self.rank.started = self._timeline.now()
            self._world.referee.starting(run)
            if any(other.key > run.key for other in run.job.runs.values()):
                self._timeline.coverage["zombie", "late-start"] += 1
            if (volume := self._world.volume(run.job)) and volume.resume(run):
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
        volume, length = self._world.volume(run.job), timeline.between(2, self._world.longest_run)
        if volume and not volume.resume(run):
            self._exit(run, "non-zero-exit", 1)
            return
        if not self._world.scheduler.one_object and timeline.fault("lost-node"):
            timeline.after(length * timeline.random.random(), self._cut_off)
            length *= 3
        if run.hangs:
            return
        for _ in range(2 if volume else 0):
            timeline.after(length * timeline.random.random(), self._publish, run, volume)
        if run.ranks[1:] and self.rank.number == 1 and timeline.fault("hidden-peer-loss"):
            timeline.after(timeline.between(0.5, 2), self._exit_because_of_a_peer, run)
        ending = ("none", 0)
        if self._world.scheduler.one_object and timeline.fault("unasked-requeue"):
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
        self.rank.succeeded = cause == "none" and self.rank.told_to_stop == NEVER
        if cause == "none" and run.recorded_end:
            self._timeline.coverage["zombie", "late-success"] += 1
        end = self.state.end if self._stopped_from_outside else self._end(cause, exit_code)
        if cause != "none":
            self._fail_peers()
        if not (self._world.scheduler.one_object and not self.state.stopping and self._rerun_natively(end)):
            self._die(end)

    def _end(self, cause, exit_code):
        """An object that stands for all ranks says on which of them the loss began."""
        place = {}
        if self._world.scheduler.one_object and self.rank.nodes:
            rank = self._timeline.random.randrange(len(self.rank.nodes))
            place = {"rank": rank, "node": self.rank.nodes[rank]}
        return End(cause, self._timeline.now(), exit_code=exit_code, **place)

    def _rerun_natively(self, end):
        run, rank, now = self.run, self.rank, self._timeline.now()
        rule = rule_for(run.job.spec, end.cause, end.exit_code)
        if rule in run.job.offer and self._native_acts.get(rule, 0) < run.request.budgets[rule]:
            self._native_acts[rule] = self._native_acts.get(rule, 0) + 1
            self._world.referee.rerunning_natively(run, rule)
            run.rerun_rule = rule
        elif end.cause != "requeued":
            return False
        if run.recorded_end:
            self._timeline.coverage["zombie", "late-rerun"] += 1
        rank.ends.append((end, now))
        run.rerun_at = rank.end_shown = rank.dead = now
        self._join(Run(run.job, run.request, run.rerun + 1, chosen_uids=run.chosen_uids, hangs=run.hangs))
        self._change(reruns=(*self.state.reruns, end), nodes=(), placed_at=None, started_at=None)
        self._queue()
        return True

    def _peers(self):
        return [self._world.scheduler.processes[rank.uid] for rank in self.run.ranks if rank is not self.rank]

    def _fail_peers(self):
        for peer in self._peers():
            if self._timeline.chance(0.4):
                self._timeline.after(self._timeline.between(0.01, 20), peer._exit, self.run, "non-zero-exit", 1)

    def _exit_because_of_a_peer(self, run):
        """What happened to the peer shows only afterwards."""
        timeline = self._timeline
        self._exit(run, "non-zero-exit", 1)
        for peer in timeline.random.sample(self._peers(), min(2, len(self._peers()))):
            cause = timeline.random.choice(("preempted", "out-of-memory", "node-lost", "launch-failed", None))
            step = partial(peer._exit, self.run, cause, None) if cause else peer._cut_off
            timeline.after(timeline.between(0.005, 0.5), step)

    def _killed(self, run):
        if self.state.unreachable_since is None and run is self.run:
            self._die(self.state.end)

    def _die(self, end):
        self._running = False
        if self.state.unreachable_since:
            self._unreported = end
        else:
            # A rank that was told to stop already shows an end, and has a new one only if it ended by itself.
            if self.present and end is not self.state.end and end.cause != "none":
                self.rank.ends.append((end, self._timeline.now()))
            self._change(end=end, alive=False)
            self._remove_if_done()

    def _cut_off(self):
        if self._running and not self.state.unreachable_since:
            self._lose_node(on_return=self._reconnect)

    def _lose_node(self, on_return):
        timeline = self._timeline
        seconds = FOREVER if timeline.chance(0.3) else timeline.between(5, 3000)
        self.rank.outages.append((timeline.now(), timeline.now() + timedelta(seconds=seconds + 0.001)))
        self._change(unreachable_since=timeline.now())
        self._fail_peers()
        if seconds != FOREVER:
            timeline.after(seconds, on_return)

    def _reconnect(self):
        self._change(unreachable_since=None)
        if self._unreported or self.state.stopping:
            self._die(self._unreported or self.state.end)

    def _remove_if_done(self):
        state = self.state
        if self.present and state.stopping and not (state.alive or state.retained):
            self._remove()

    def _remove(self):
        rank, now = self.rank, self._timeline.now()
        rank.end_shown, rank.dead, rank.removed = min(rank.end_shown, now), min(rank.dead, now), now
        self._memory.remove(self.uid)

    def _change(self, **fields):
        if self.present:
            if self._timeline.trace:
                self._timeline.note("scheduler", self.state.name, *(f"{k}={v}" for k, v in fields.items()))
            self._memory.change(self.uid, **fields)
            if self.state.end:
                self.rank.end_shown = min(self.rank.end_shown, self._timeline.now())
            if not self.state.alive:
                self.rank.dead = min(self.rank.dead, self._timeline.now())

    def with_activity(self, shown):
        """The object as a search for signs of life shows it."""
        if shown.started_at is None or shown.end or self.state.unreachable_since:
            return shown
        return replace(shown, active_at=shown.started_at if self.run.hangs else self._timeline.now())
