"""One object on the scheduler: queued, placed, running, ended. Cut off from its node, it runs on as a zombie."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from dispatch_operator.api.units import span
from dispatch_operator.core.port import End
from simulation.culprits import Incident, numbers_in
from simulation.rules import limits_memory, rule_for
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
        self._world, self._timeline = world, world.timeline
        self._scheduler, self._memory = run.destination.scheduler, run.destination.scheduler.memory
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

    @property
    def is_let_run(self):
        return self.present and self.state.alive and not self.state.gated

    def proceed(self):
        """Follows up on an open, a lift or a release."""
        if not self.state.gated and self.rank.opened == NEVER:
            self._queue()
        if self.run.request.resolved.gang and not self.state.at_barrier and self.rank.lifted == NEVER:
            self.rank.lifted = self._timeline.now()
            if self.state.nodes and not self.state.unreachable_since:
                self._launch()
        self._remove_if_done()

    def hold(self):
        if self.present and self.state.gated:
            self._change(held_by="an administrator")
            if self._timeline.chance(0.6):
                self._timeline.after(self._timeline.between(1, 300), self.lift_hold)

    def lift_hold(self):
        self._change(held_by=None)

    def stop(self):
        timeline, state = self._timeline, self.state
        if not state.alive or state.stopping:
            return
        if self._scheduler.one_object and not state.gated and timeline.fault("rerun-before-stop"):
            cause, exit_code = timeline.random.choice(_LOSSES)
            if not self._rerun_natively(self._end(cause, exit_code)):
                self._rerun_natively(self._end("requeued", None))
        self._terminate(End("unknown", timeline.now(), "it was stopped"))
        if self._running and (volume := self._world.volume(self.run.job)) and timeline.fault("publish-on-stop"):
            timeline.after(timeline.between(0.05, 5), self._publish, self.run, volume)
        if self._running and timeline.fault("clean-exit-on-stop"):
            timeline.after(timeline.between(0.001, 1), self._exit, self.run, "none", 0)

    def delete(self):
        self._remove()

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
        if self.present and not self.run.destination.settings.outside:
            self.stop()

    def _terminate(self, end):
        timeline, placed = self._timeline, bool(self.state.nodes)
        self.rank.told_to_stop = timeline.now()
        self._change(stopping=True, end=end, grace_until=timeline.now() + GRACE, alive=placed, suspended=False)
        slow = placed and timeline.fault("slow-stop")
        timeline.after(timeline.between(20, 3000) if slow else timeline.between(0.1, 10), self._killed, self.run)

    def _join(self, run):
        self.run, self.rank = run, Rank(self.uid, self.state.rank)
        self._running = self._child_was_killed = False
        run.ranks.append(self.rank)

    def _queue(self):
        self.rank.opened = self._timeline.now()
        wait = self._scheduler.room.wait() if self.rank.number in self.run.left_out else 0
        self._later("stuck-queue", self._place, "said_why_unplaced", wait)

    def _launch(self):
        if not self.state.at_barrier:
            self._later("stuck-launch", self._start, "said_why_unstarted")

    def _later(self, fault, step, said_why, wait=0):
        timeline = self._timeline
        wait = wait or (timeline.between(10, 2000) if timeline.fault(fault) else 0)
        if wait and timeline.chance(0.7):
            setattr(self.rank, said_why, timeline.now())
            self._change(waiting="it has to wait")
        timeline.after(wait + 0.01, step, self.run)

    def _wanted(self, run):
        return run is self.run and self.present and self.state.end is None

    def _place(self, run):
        has_a_node = run.node_deleted_at(self.rank) == NEVER
        if self._wanted(run) and has_a_node and self.rank.opened != NEVER and self.rank.placed == NEVER:
            self.rank.placed = self._timeline.now()
            count = run.job.spec["nodes"] if self._scheduler.one_object else 1
            self.rank.nodes = tuple(self._timeline.random.choice(self._scheduler.nodes.present) for _ in range(count))
            self._change(nodes=self.rank.nodes, placed_at=self.rank.placed, waiting=None)
            self._world.referee.placing(run)
            if run.timeout and run.left_out and self._timeline.fault("node-at-the-timeout"):
                # It races with the operator's timer, and shows in no cache yet.
                for peer in self._peers():
                    self._timeline.after(run.timeout.total_seconds() + 0.02, peer._place, run)
            if not self._scheduler.one_object and self._timeline.fault("lost-at-launch"):
                self._lose_node(on_return=partial(self._start_late, run))
            else:
                self._launch()

    def _start_late(self, run):
        """A node that returns starts what it was given before it hears that it should not."""
        if self.state.at_barrier:
            self._reconnect()
            return
        if not self._wanted(run):
            self.rank.started = self._timeline.now()
            self._world.referee.starting(run)
            if any(other.key > run.key for other in run.job.runs.values()):
                self._timeline.coverage["zombie", "late-start"] += 1
            if (volume := self._world.volume(run.job)) and volume.resume(run):
                self._save(run, volume)
        self._reconnect()
        self._start(run)

    def _start(self, run):
        if not self._wanted(run):
            return
        timeline = self._timeline
        self.rank.started, self._running = timeline.now(), True
        self._change(started_at=self.rank.started, waiting=None)
        self._world.referee.starting(run)
        volume, length = self._world.volume(run.job), timeline.between(2, self._world.longest_run)
        self._entry.output = volume.first_output(run) if volume else ""
        if volume and not volume.resume(run):
            self._exit(run, "non-zero-exit", 1)
            return
        if volume and not volume.ignored:
            self._memory.report(self.uid, resumed=run.resumed)
        if not self._scheduler.one_object and timeline.fault("lost-node"):
            timeline.after(length * timeline.random.random(), self._cut_off)
            length *= 3
        if self._scheduler.one_object and timeline.fault("suspension"):
            timeline.after(timeline.between(1, 100 if run.hangs else length), self._suspend, run)
        if not self._scheduler.one_object and timeline.fault("rebooted-node"):
            timeline.after(length * timeline.random.random(), self._reboot, run)
        if run.ranks[1:] and timeline.fault("gave-up-on-a-peer"):
            timeline.after(timeline.between(5, 30), self._give_up_on_peers, run)
        if run.hangs:
            self._child_was_killed = limits_memory(run.spec) and timeline.fault("hidden-memory-kill")
            return
        for _ in range(2 if volume else 0):
            timeline.after(length * timeline.random.random(), self._publish, run, volume)
        if run.ranks[1:] and self.rank.number == 1 and timeline.fault("hidden-peer-loss"):
            timeline.after(timeline.between(0.5, 2), self._exit_because_of_a_peer, run)
        if not self.rank.number and timeline.fault("own-error"):
            timeline.after(length * timeline.random.random(), self._begin_incident, run)
        ending = ("none", 0)
        if self._scheduler.one_object and timeline.fault("unasked-requeue"):
            ending = ("requeued", None)
        elif timeline.fault("evicted"):
            # Its node stops it and it exits cleanly, with no deletion to show for it.
            ending = ("unknown", 0)
        elif timeline.fault("crash-loop"):
            ending, length = timeline.random.choice(_LOSSES), timeline.between(0.5, 5)
        elif timeline.chance(self._world.loss_rate / len(run.ranks)):
            ending = timeline.random.choice(_LOSSES)
        timeline.after(length, self._exit, run, *ending)

    def _begin_incident(self, run):
        """A victim often exits first: a launcher is slow to exit, or even to print, once its worker has failed."""
        timeline = self._timeline
        processes = [self, *self._peers()]
        if not all(one._wanted(run) and one._running and not one.state.suspended for one in processes):
            return
        delay = timeline.between(0.1, 2.5) if run.ranks[1:] and timeline.fault("late-error") else 0
        run.incident = incident = Incident.draw(timeline, run.job.spec["nodes"], delay)
        timeline.note("scheduler", run.id, incident)
        for process in processes:
            wait = timeline.between(0.01, 3)
            if incident.culprit in numbers_in(run, process.rank):
                timeline.after(delay, process._print_error, run, [incident.culprit])
                wait = delay + timeline.random.choice((timeline.between(0.01, 5), 30))
            timeline.after(wait, process._exit, run, "non-zero-exit", timeline.random.choice((1, 1, 75)))

    def _print_error(self, run, numbers):
        if run is self.run and self._running and self.rank.told_to_stop == NEVER:
            for number in numbers:
                run.incident.printed.setdefault(number, self._timeline.now())

    def _give_up_on_peers(self, run):
        if any(rank.started == NEVER for rank in run.chosen_ranks):
            self._exit(run, "non-zero-exit", 1)

    def _suspend(self, run):
        timeline = self._timeline
        if self._wanted(run):
            pause = timedelta(seconds=round(timeline.between(2, 600)))
            self.rank.pauses.append((timeline.now(), timeline.now() + pause))
            self._change(suspended=True)
            timeline.after(pause.total_seconds(), self._resume, run, pause)

    def _resume(self, run, pause):
        if self._wanted(run):
            self._change(suspended=False, suspended_for=self.state.suspended_for + pause)
            if self._timeline.chance(0.3):
                self._timeline.after(self._timeline.between(1, 100), self._suspend, run)

    def _reboot(self, run):
        """The node is back in a moment, often before it counts as lost, and only then says that the rank is gone."""
        if self._running and not self.state.unreachable_since:
            self._lose_node(on_return=self._reconnect, seconds=self._timeline.between(5, 60))
            self._exit(run, "node-lost", 255)

    def _publish(self, run, volume):
        if run is self.run and self._running:
            self._save(run, volume)

    def _save(self, run, volume):
        if not (volume.ignored or self.rank.number or volume.publish(run, self.rank).void) and self.present:
            self._memory.publish(self.uid, run.step)

    def _exit(self, run, cause, exit_code):
        if run is not self.run or not self._running:
            return
        if self.state.suspended:
            # It takes up its work where it was paused.
            began, ends = self.rank.pauses[-1]
            self._timeline.after((ends - began).total_seconds(), self._exit, run, cause, exit_code)
            return
        if run.incident and cause == "none" and not self.state.stopping:
            return
        if run.incident and cause == "non-zero-exit":
            if self.state.stopping:
                return
            self._print_error(run, numbers_in(run, self.rank))
        self._timeline.note("scheduler", self.state.name, "ends:", cause, exit_code)
        self.rank.succeeded = cause == "none" and self.rank.told_to_stop == NEVER
        if cause == "none" and run.recorded_end:
            self._timeline.coverage["zombie", "late-success"] += 1
        end = self.state.end if self._stopped_from_outside else self._end(cause, exit_code)
        if cause != "none":
            self._fail_peers()
        if not (self._scheduler.one_object and not self.state.stopping and self._rerun_natively(end)):
            self._die(end)

    def _end(self, cause, exit_code):
        """An object that stands for all ranks says on which of them the loss began."""
        place = {}
        if self._scheduler.one_object and self.rank.nodes:
            rank = self._timeline.random.randrange(len(self.rank.nodes))
            place = {"rank": rank, "node": self.rank.nodes[rank]}
        return End(cause, self._timeline.now(), exit_code=exit_code, **place)

    def _rerun_natively(self, end):
        run, rank, now = self.run, self.rank, self._timeline.now()
        rule = rule_for(run.job.spec, end.cause, end.exit_code)
        if rule in run.destination.offer and self._native_acts.get(rule, 0) < run.request.budgets[rule]:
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
        self._change(waiting=None, suspended=False, suspended_for=timedelta())
        self._queue()
        return True

    def _peers(self):
        return [self._scheduler.processes[rank.uid] for rank in self.run.ranks if rank is not self.rank]

    def _fail_peers(self):
        for peer in self._peers():
            if self._timeline.chance(0.4):
                self._timeline.after(self._timeline.between(0.01, 20), peer._exit, self.run, "non-zero-exit", 1)
            if peer.rank.placed == NEVER and self._timeline.fault("freed-node"):
                self._timeline.after(0.005, peer._place, self.run)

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
            # That a child was killed for its memory shows only once the rank has ended.
            hidden = self._running and self._child_was_killed
            self._die(self._end("out-of-memory", 137) if hidden else self.state.end)

    def _die(self, end):
        self._running = False
        if self.state.unreachable_since:
            self._unreported = end
        else:
            # A rank that was told to stop already shows an end, and has a new one only if it ended by itself.
            if self.present and end is not self.state.end and end.cause != "none":
                self.rank.ends.append((end, self._timeline.now()))
            stays = not (self.state.stopping or self._scheduler.one_object)
            volume = self._world.volume(self.run.job)
            called = not volume.ignored if volume and self.rank.started != NEVER else None
            self._change(end=end, alive=False, deletable=stays, helper_called=called)
            if self.rank.nodes and not self._scheduler.one_object and self._timeline.fault("deleted-node"):
                self._timeline.after(
                    self._timeline.between(0.1, 120), self._scheduler.delete_if_empty, *self.rank.nodes
                )
            self._remove_if_done()

    def _cut_off(self):
        if self._running and not self.state.unreachable_since:
            self._lose_node(on_return=self._reconnect)

    def _lose_node(self, on_return, seconds=None):
        timeline = self._timeline
        seconds = seconds or (FOREVER if timeline.chance(0.3) else timeline.between(5, 3000))
        self.rank.outages.append((timeline.now(), timeline.now() + timedelta(seconds=seconds + 0.001)))
        self._change(unreachable_since=timeline.now())
        self._fail_peers()
        if seconds != FOREVER:
            timeline.after(seconds, on_return)
        if silence := self.run.spec.get("nodeSilentAfter"):
            timeline.after(span(silence).total_seconds(), self._fall_silent, timeline.now())

    def _fall_silent(self, since):
        if self.state.unreachable_since == since:
            self.run.job.silent_nodes.update(self.rank.nodes)
            self._change(silent_since=since)

    def _reconnect(self):
        self._change(unreachable_since=None, silent_since=None)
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
        now, pauses = self._timeline.now(), self.rank.pauses
        if self.run.hangs:
            # As on Slurm, being resumed counts as a sign of life.
            return replace(
                shown, active_at=max((ended for _, ended in pauses if ended <= now), default=shown.started_at)
            )
        return replace(shown, active_at=pauses[-1][0] if self.state.suspended else now)
