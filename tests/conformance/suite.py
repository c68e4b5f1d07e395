"""What every adapter must do. Subclass `Conformance`, and give it a fixture `rig` that returns a `Rig`."""

import asyncio
import time
from dataclasses import replace
from typing import get_args

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan
from dispatch_operator.api.vocabulary import Capability, Support
from dispatch_operator.core.identity import EPOCHS_PER_SUBMISSION, fingerprint
from dispatch_operator.core.planner import plan
from dispatch_operator.core.port import Recorded, Request, Search

SUCCEEDS, FAILS, RUNS_ON = "exit 0", "echo last words; exit 3", "sleep 1000"


class Rig:
    """One job on one backend, and the things that only other people or the scheduler can do to it."""

    spec_fields = ()
    """What a spec needs on this backend, besides its command."""

    def __init__(self, site, backend, job):
        self.site, self.backend, self.job = site, backend, job

    async def let_run(self, target):
        """Called on each open object while the suite waits. A real scheduler needs no help."""

    async def create_held(self, request):
        """Creates the attempt with someone else's hold on it."""
        raise NotImplementedError

    async def plant_foreign(self):
        """Makes an object that bears the job's name and nothing else of it."""
        raise NotImplementedError

    async def remove(self, target):
        """Makes the object, which is already stopped and released, disappear without trace."""
        raise NotImplementedError

    def request(self, script, *, nodes=1, submission=1, attempt=1):
        spec = JobSpec.model_validate({"command": ["sh", "-c", script], "nodes": nodes} | dict(self.spec_fields))
        made = plan(spec, self.site)
        assert isinstance(made, Plan), made
        return Request(self.job, spec, made.resolved, submission, attempt, submission * EPOCHS_PER_SUBMISSION)

    async def create(self, script, **options):
        reply = await self.backend.create(self.request(script, **options))
        assert reply.result == "created", reply
        return reply.objects

    async def find(self, job=None, **search):
        return await self.backend.find(job or self.job, Search(fresh=True, **search))

    async def until(self, test, *, opening=None, **search):
        """The first answer to a search that passes the test. Meanwhile it opens the attempt `opening`."""
        deadline = time.monotonic() + 120
        while not test(found := await self.find(**search)):
            assert time.monotonic() < deadline, found
            for target in found.objects:
                if target.attempt == opening and target.gated:
                    await self.backend.open(self.job, target)
                elif not target.gated:
                    await self.let_run(target)
            await asyncio.sleep(0.1)
        return found

    async def run(self, script, test, **options):
        """Opens a new attempt, and returns the objects that run its ranks once they all pass the test."""
        await self.create(script, **options)

        def passing(found):
            ranks = {target.rank for target in runners(found)}
            return ranks in ({None}, set(range(options.get("nodes", 1)))) and all(map(test, runners(found)))

        return runners(await self.until(passing, opening=1))


def runners(found):
    """An object that delegates runs nothing itself: the scheduler makes another for each rank."""
    return [target for target in found.objects if not target.delegates]


def recorded(target):
    return Recorded(target.submission, target.attempt, target.rank, target.name, fingerprint(target.uid))


def ended(target):
    return not target.alive


class Conformance:
    async def test_the_profile_answers_in_the_ports_words_and_the_scheduler_answers(self, rig):
        table = rig.site.profile.capabilities()

        await rig.backend.probe()

        assert table.keys() <= set(get_args(Capability))
        assert set(table.values()) <= set(get_args(Support))
        assert table["AttemptInjection"] == "Yes"

    async def test_created_objects_are_gated_cover_every_rank_and_are_found(self, rig):
        created = await rig.create(SUCCEEDS, nodes=2, submission=3, attempt=2)

        found = (await rig.find()).objects

        assert {target.uid for target in found} == {target.uid for target in created}
        assert {target.rank for target in found} in ({0, 1}, {None})
        assert {(o.submission, o.attempt, o.gated, o.alive, o.end) for o in found} == {(3, 2, True, True, None)}

    async def test_an_object_that_is_not_opened_does_not_run_while_a_later_one_does(self, rig):
        (gated,) = await rig.create(SUCCEEDS)
        await rig.create(SUCCEEDS, attempt=2)

        await rig.until(lambda found: any(target.end for target in runners(found)), opening=2)

        (first,) = (target for target in (await rig.find()).objects if target.attempt == 1)
        assert (first.uid, first.gated, first.started_at, first.end) == (gated.uid, True, None, None)

    async def test_an_opened_attempt_runs_to_success(self, rig):
        for target in await rig.run(SUCCEEDS, ended, nodes=2):
            assert (target.end.cause, target.gated) == ("none", False)
            assert target.nodes
            assert target.started_at <= target.end.at

    async def test_a_failure_has_its_exit_code_and_its_output(self, rig):
        (target,) = await rig.run(FAILS, ended)

        assert (target.end.cause, target.end.exit_code) == ("non-zero-exit", 3)
        assert "last words" in await rig.backend.output(rig.job, target)

    async def test_a_running_object_shows_when_it_was_last_active(self, rig):
        await rig.run(RUNS_ON, lambda target: target.started_at)

        found = await rig.until(lambda found: runners(found)[0].active_at, activity=True)

        assert runners(found)[0].active_at >= runners(found)[0].started_at

    async def test_a_stopped_object_ends_without_success_and_every_effect_can_be_repeated(self, rig):
        await rig.run(RUNS_ON, lambda target: target.started_at)
        running = (await rig.find()).objects

        for effect in (rig.backend.open, rig.backend.stop, rig.backend.stop):
            for target in running:
                await effect(rig.job, target)

        found = await rig.until(lambda found: all(map(ended, found.objects)))
        assert all(target.end.cause != "none" for target in runners(found))
        for target in running * 2:
            await rig.backend.release(rig.job, target)
        await rig.until(lambda _: not rig.backend.retaining(rig.job.key))

    async def test_open_and_stop_leave_a_namesake_with_another_uid_alone(self, rig):
        (target,) = await rig.create(SUCCEEDS)

        for effect in (rig.backend.open, rig.backend.stop):
            await effect(rig.job, replace(target, uid="0" * len(target.uid)))

        (after,) = (await rig.find()).objects
        assert (after.gated, after.alive, after.stopping) == (True, True, False)

    async def test_someone_elses_hold_is_reported_and_not_lifted(self, rig):
        await rig.create_held(rig.request(SUCCEEDS))
        (target,) = (await rig.until(lambda found: found.objects[0].held_by)).objects

        await rig.backend.open(rig.job, target)

        (after,) = (await rig.find()).objects
        assert (after.held_by, after.started_at) == (target.held_by, None)

    async def test_an_object_with_only_the_jobs_name_is_foreign(self, rig):
        await rig.plant_foreign()

        (stranger,) = (await rig.until(lambda found: found.objects)).objects

        assert (stranger.submission, stranger.attempt) == (None, None)

    async def test_a_later_job_of_the_same_name_does_not_see_this_ones_objects(self, rig):
        await rig.create(SUCCEEDS)

        found = await rig.find(replace(rig.job, uid="11111111-2222-3333-4444-555555555555"))

        assert list(found.objects) == []

    async def test_a_recorded_object_is_accounted_for_before_and_after_it_disappears(self, rig):
        (target,) = await rig.create(SUCCEEDS)
        entry = recorded(target)
        assert list((await rig.find(recorded=[entry])).gone) == []

        await rig.backend.stop(rig.job, target)
        await rig.backend.release(rig.job, target)
        await rig.remove(target)

        found = await rig.until(lambda found: found.gone, recorded=[entry])
        assert (list(found.objects), list(found.gone)) == ([], [entry])
