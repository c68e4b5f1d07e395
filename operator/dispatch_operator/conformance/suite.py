"""What every adapter must do."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import get_args
from unittest import SkipTest

from dispatch_operator.api.vocabulary import Capability, Support
from dispatch_operator.conformance.rig import FAILS, REPORTS, RUNS_ON, SPEAKS, SUCCEEDS, Rig, runners
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import (
    TAIL_BYTES,
    BackendError,
    End,
    HasBarrier,
    KeepsEnded,
    Object,
    Recorded,
    Reported,
    ShowsProgress,
    ShowsTails,
    Tail,
)


def recorded(target: Object) -> Recorded:
    assert target.submission
    assert target.attempt
    return Recorded(target.submission, target.attempt, target.rank, target.name, fingerprint(target.uid))


def ended(target: Object) -> bool:
    return not target.alive


def in_order(first: datetime | None, second: datetime | None) -> bool:
    return first is not None and second is not None and first <= second


def end_of(target: Object) -> End:
    assert target.end is not None, "an object that is no longer alive says how it ended"
    return target.end


async def tails_with(rig: Rig, targets: list[Object], words: str, size: int) -> list[Tail]:
    """The tails of both ranks, once each has the words."""
    assert isinstance(rig.backend, ShowsTails)
    async with asyncio.timeout(120):
        while True:
            tails = [tail for target in targets for tail in await rig.backend.tails(rig.job, target, 0, size)]
            if sum(words in tail.text for tail in tails) == 2:
                return sorted(tails, key=lambda tail: tail.rank)
            await asyncio.sleep(0.2)


async def progress_at(rig: Rig, target: Object, step: int) -> Reported:
    assert isinstance(rig.backend, ShowsProgress)
    async with asyncio.timeout(120):
        while True:
            with suppress(BackendError):
                if (reported := await rig.backend.progress(rig.job, target, 0, TAIL_BYTES)).step == step:
                    return reported
            await asyncio.sleep(0.2)


class Conformance:
    async def test_the_profile_answers_in_the_ports_words_and_the_scheduler_answers(self, rig: Rig) -> None:
        table = rig.site.profile.capabilities()

        await rig.backend.probe()

        assert table.keys() <= set(get_args(Capability))
        assert set(table.values()) <= set(get_args(Support))
        assert table["AttemptInjection"] == "Yes"

    async def test_created_objects_are_gated_cover_every_rank_and_are_found(self, rig: Rig) -> None:
        created = await rig.create(SUCCEEDS, nodes=2, submission=3, attempt=2)

        found = (await rig.find()).objects

        assert {target.uid for target in found} == {target.uid for target in created}
        assert {target.rank for target in found} in ({0, 1}, {None})
        assert {(o.submission, o.attempt, o.gated, o.alive, o.end) for o in found} == {(3, 2, True, True, None)}

    async def test_an_object_that_is_not_opened_does_not_run_while_a_later_one_does(self, rig: Rig) -> None:
        (gated,) = await rig.create(SUCCEEDS)
        await rig.create(SUCCEEDS, attempt=2)

        await rig.until(lambda found: any(target.end for target in runners(found)), opening=2)

        (first,) = (target for target in (await rig.find()).objects if target.attempt == 1)
        assert (first.uid, first.gated, first.started_at, first.end) == (gated.uid, True, None, None)

    async def test_an_opened_attempt_runs_to_success(self, rig: Rig) -> None:
        for target in await rig.run(SUCCEEDS, ended, nodes=2):
            assert (end_of(target).cause, target.gated) == ("none", False)
            assert target.nodes
            assert in_order(target.started_at, end_of(target).at)

    async def test_a_gang_waits_on_its_nodes_until_its_barrier_is_lifted(self, rig: Rig) -> None:
        if rig.site.profile.capabilities().get("Gang") != "Yes":
            assert not any(target.at_barrier for target in await rig.create(SUCCEEDS, nodes=2))
            return
        assert isinstance(rig.backend, HasBarrier)
        rig.spec_fields = [*dict(rig.spec_fields).items(), ("gang", {})]
        first, second = await rig.run(SUCCEEDS, lambda target: target.placed_at, nodes=2)

        for target in (replace(second, uid="0" * len(second.uid)), first, first):
            await rig.backend.lift(rig.job, target)

        found = await rig.until(lambda found: any(map(ended, runners(found))))
        states = {o.uid: (o.at_barrier, o.started_at is not None, o.alive) for o in runners(found)}
        assert states == {first.uid: (False, True, False), second.uid: (True, False, True)}

    async def test_an_ended_object_that_says_it_is_deletable_can_be_deleted(self, rig: Rig) -> None:
        await rig.run(FAILS, ended)

        for target in (target for target in runners(await rig.find()) if target.deletable):
            assert isinstance(rig.backend, KeepsEnded)
            for effect in (rig.backend.release, rig.backend.delete, rig.backend.delete):
                await effect(rig.job, target)

        await rig.until(lambda found: not any(target.deletable for target in runners(found)))

    async def test_a_failure_has_its_exit_code_and_its_output(self, rig: Rig) -> None:
        (target,) = await rig.run(FAILS, ended)

        assert (end_of(target).cause, end_of(target).exit_code) == ("non-zero-exit", 3)
        assert "last words" in await rig.backend.output(rig.job, target)

    async def test_tails_are_the_last_bytes_of_each_rank_and_outlast_a_stop(self, rig: Rig) -> None:
        if not isinstance(rig.backend, ShowsTails):
            raise SkipTest("the backend shows no tails")
        ranks = await rig.run(SPEAKS, lambda target: target.started_at, nodes=2)
        numbers = "".join(f"{number}\n" for number in range(1, 30001))

        for rank, tail in enumerate(await tails_with(rig, ranks, "rank", 50_000)):
            assert (tail.rank, tail.text) == (rank, f"{numbers}rank {rank}\n"[-50_000:])
            assert tail.written_at
            assert len(tail.line_times) in (0, tail.text.count("\n"))

        for effect in (rig.backend.stop, rig.backend.release):
            for target in (await rig.find()).objects:
                await effect(rig.job, target)
        await rig.until(lambda found: all(map(ended, found.objects)))
        for tail in await tails_with(rig, ranks, "stopping", 50_000):
            assert len(tail.text) == 50_000, tail.text[-100:]
            assert tail.text.count("\n30000\n") == 1

    async def test_progress_is_the_last_report_even_if_that_is_made_during_a_stop(self, rig: Rig) -> None:
        if not isinstance(rig.backend, ShowsProgress):
            raise SkipTest("the backend shows no progress")
        rig.spec_fields = [*dict(rig.spec_fields).items(), ("progress", True)]
        (target,) = await rig.run(REPORTS, lambda target: target.started_at)

        running = await progress_at(rig, target, 3)
        for found in (await rig.find()).objects:
            await rig.backend.stop(rig.job, found)
        (stopped,) = runners(await rig.until(lambda found: all(map(ended, runners(found))))) or [target]

        assert (running.total, running.published, running.resumed) == (10, None, None)
        assert in_order(running.step_at, (await progress_at(rig, stopped, 4)).step_at)

    async def test_a_running_object_shows_when_it_was_last_active(self, rig: Rig) -> None:
        await rig.run(RUNS_ON, lambda target: target.started_at)

        found = await rig.until(lambda found: runners(found)[0].active_at, activity=True)

        assert in_order(runners(found)[0].started_at, runners(found)[0].active_at)

    async def test_a_stopped_object_ends_without_success_and_every_effect_can_be_repeated(self, rig: Rig) -> None:
        await rig.run(RUNS_ON, lambda target: target.started_at)
        running = (await rig.find()).objects

        for effect in (rig.backend.open, rig.backend.stop, rig.backend.stop):
            for target in running:
                await effect(rig.job, target)

        found = await rig.until(lambda found: all(map(ended, found.objects)))
        assert all(end_of(target).cause != "none" for target in runners(found))
        for target in [*running, *running]:
            await rig.backend.release(rig.job, target)
        await rig.until(lambda _: not rig.backend.retaining(rig.job.key))

    async def test_open_and_stop_leave_a_namesake_with_another_uid_alone(self, rig: Rig) -> None:
        (target,) = await rig.create(SUCCEEDS)

        for effect in (rig.backend.open, rig.backend.stop):
            await effect(rig.job, replace(target, uid="0" * len(target.uid)))

        (after,) = (await rig.find()).objects
        assert (after.gated, after.alive, after.stopping) == (True, True, False)

    async def test_someone_elses_hold_is_reported_and_not_lifted(self, rig: Rig) -> None:
        await rig.create_held(rig.request(SUCCEEDS))
        (target,) = (await rig.until(lambda found: found.objects[0].held_by)).objects

        await rig.backend.open(rig.job, target)

        (after,) = (await rig.find()).objects
        assert (after.held_by, after.started_at) == (target.held_by, None)

    async def test_an_object_with_only_the_jobs_name_is_foreign(self, rig: Rig) -> None:
        await rig.plant_foreign()

        (stranger,) = (await rig.until(lambda found: found.objects)).objects

        assert (stranger.submission, stranger.attempt) == (None, None)

    async def test_a_later_job_of_the_same_name_does_not_see_this_ones_objects(self, rig: Rig) -> None:
        await rig.create(SUCCEEDS)

        found = await rig.find(replace(rig.job, uid="11111111-2222-3333-4444-555555555555"))

        assert list(found.objects) == []

    async def test_a_recorded_object_is_accounted_for_before_and_after_it_disappears(self, rig: Rig) -> None:
        (target,) = await rig.create(SUCCEEDS)
        entry = recorded(target)
        assert list((await rig.find(recorded=[entry])).gone) == []

        await rig.backend.stop(rig.job, target)
        await rig.backend.release(rig.job, target)
        await rig.remove(target)

        found = await rig.until(lambda found: found.gone, recorded=[entry])
        assert (list(found.objects), list(found.gone)) == ([], [entry])
