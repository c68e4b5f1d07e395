"""What the ranks report gets into status soon, seldom and in full."""

from datetime import timedelta

import pytest

from core.story import Story, rule
from dispatch_operator.core import progress
from dispatch_operator.core.port import BackendError, Reported, Resumed

AGAIN = rule("preempted node-lost non-zero-exit", "resubmit", budget=5)


class Job(Story):
    def __init__(self, *rules, **spec):
        super().__init__(*rules or [AGAIN], **spec or {"checkpoint": {"path": "/c"}})
        self.reads, self.unreadable, read = [], False, self.scheduler.progress

        async def counted(job, target, run, size):
            self.reads.append(target.rank)
            if self.unreadable:
                raise BackendError("forbidden")
            return await read(job, target, run, size)

        self.scheduler.progress = counted

    @property
    def kept(self):
        return [(one.resumed_from, one.checkpoint, one.kept_until) for one in self.record.executions]

    def says(self, rank=0, **fields):
        self.scheduler.report(self.ranks()[rank].uid, **fields)
        return self

    def reaches(self, step, total=None, rank=0):
        return self.says(rank, step=step, total=total, step_at=self.now)

    def publishes(self, step, rank=0):
        return self.says(rank, published=step, published_at=self.now)


def test_the_first_step_shows_soon_and_later_ones_every_thirty_seconds_even_across_restarts():
    job = Job(progress=True).start().reaches(0, 1000).wait("2s")
    assert job.record.progress.summary == "0/1000"
    written = len(job.writes)

    for second in range(2, 92):
        job.reaches(second * 2, 1000).wait("1s")
        if second % 7 == 0:
            job.pause_operator("0s").look()

    assert len(job.writes) - written == 3
    assert job.record.progress.step == 182
    assert job.record.progress.seconds_per_step == 0.5


def test_a_job_that_reports_nothing_gets_no_write_and_one_without_the_helper_no_read():
    silent, plain = Job().start(), Job(nodes=1).start()
    written = len(silent.writes)
    silent.wait("10m")
    plain.wait("10m").end("none")

    assert (len(silent.writes), silent.record.progress) == (written, None)
    assert len(silent.reads) < 40
    assert plain.reads == []


def test_the_last_step_is_in_the_final_status_and_a_settled_job_is_not_read():
    job = Job(progress=True).start().reaches(1, 9).wait("3s").reaches(9, 9).end("none")
    assert (job.record.phase, job.record.progress.summary) == ("Succeeded", "9/9")

    job.reads.clear()
    job.pause_operator("1h").look()
    assert job.reads == []


def test_a_publish_just_before_a_loss_is_recorded_with_its_own_time():
    job = Job().start().publishes(10).wait("5s")
    at = job.publishes(20).now
    job.wait("7s").end("non-zero-exit", 1)

    assert job.kept[0] == (None, 20, at)
    assert job.record.progress.highest_checkpoint == 20


def test_a_publish_on_term_is_read_from_an_object_that_has_gone():
    job = Job(checkpoint={"path": "/c"}, nodes=2).start().wait("1m")
    job.scheduler.grace = "30s"
    job.end("preempted").wait("4s")
    peer, at = job.ranks()[1], job.now

    async def followed(_job, target, run, size):
        return Reported(published=7, published_at=at) if target.uid == peer.uid else Reported()

    job.scheduler.progress = followed
    job.scheduler.remove(peer.uid)

    assert job.look().kept[0] == (None, 7, at)


def test_a_successor_says_what_an_unreadable_execution_had_published_and_the_step_goes_back():
    job = Job().start().publishes(10).reaches(35, 100).wait("40s")
    published_at = job.now - timedelta(seconds=3)
    job.unreadable = True
    job.end("node-lost").wait("5s")
    assert (job.record.phase, job.record.trouble) == ("Queued", None)

    job.unreadable = False
    job.start().says(resumed=Resumed(1_000_000, 30, published_at)).wait("30s")

    assert job.kept == [(None, 30, published_at), (30, None, None)]
    shown = job.record.progress
    assert (shown.summary, shown.checkpoint, shown.highest_checkpoint) == ("30/100", 30, 30)


def test_executions_after_the_one_that_a_successor_resumes_from_have_kept_nothing():
    job = Job().start().publishes(10)
    at = job.now
    job.wait("1m").end("preempted").start().publishes(20).wait("1m").end("preempted")
    job.start().says(resumed=Resumed(1_000_000, 10, at + timedelta(seconds=1))).wait("30s")

    assert job.kept == [(None, 10, at), (None, None, None), (10, None, None)]
    assert (job.record.progress.checkpoint, job.record.progress.highest_checkpoint) == (10, 20)


def test_a_rerun_that_starts_from_zero_says_so():
    job = Job().start().reaches(8).wait("1m").end("preempted").start().says(resumed=Resumed()).wait("30s")

    assert (job.record.progress.step, job.kept[1]) == (0, (None, None, None))


def test_another_jobs_step_is_resumed_from_but_is_not_a_publish():
    job = Job().start().says(resumed=Resumed(0, 500)).wait("1m").end("preempted")
    job.start().says(resumed=Resumed(0)).wait("30s")

    assert [one[0] for one in job.kept] == [500, 500]
    assert (job.record.progress.step, job.record.progress.highest_checkpoint) == (500, None)


def test_a_checkpoint_numbered_in_other_units_does_not_move_the_step():
    job = Job().start().reaches(50, 100).publishes(10**9 + 50).wait("2s")

    assert (job.record.progress.summary, job.record.progress.checkpoint) == ("50/100", 10**9 + 50)


def test_without_a_total_a_publish_does_not_move_a_step_that_was_reported():
    job = Job().start().reaches(100).wait("1s").publishes(819_200).wait("1m")

    assert (job.record.progress.step, job.record.progress.checkpoint) == (100, 819_200)


def test_a_resume_from_a_checkpoint_in_other_units_does_not_pass_the_total():
    job = Job().start().reaches(50, 100).publishes(1_000_000_050).wait("5s").end("preempted").start()
    job.says(resumed=Resumed(1_000_000, 1_000_000_050, job.now)).wait("1m")

    assert job.record.progress.summary == "0/100"


def test_what_a_young_execution_published_seconds_before_its_node_was_cut_off_is_kept():
    job = Job().start().publishes(1).wait("15s").publishes(2).wait("5s")

    assert job.change(unreachable_since=job.now).wait("1m").record.executions[0].checkpoint == 2


def test_a_clock_that_is_far_ahead_causes_one_write_and_no_time_in_the_future():
    job = Job().start()
    future = job.now + timedelta(days=900)
    written = len(job.says(step=3, step_at=future, published=2, published_at=future).writes)

    assert len(job.wait("10m").writes) == written + 1
    assert job.kept[0][2] <= job.now


def test_a_large_job_is_read_a_few_ranks_at_a_time_and_in_full_at_its_loss():
    job = Job(checkpoint={"path": "/c"}, nodes=100).start().reaches(1, rank=57).wait("70s")
    assert job.record.progress.step == 1

    job.reads.clear()
    job.reaches(2, rank=57).wait("30s")
    assert (job.record.progress.step, len(job.reads)) == (2, 8)

    assert job.publishes(2, rank=83).end("preempted").kept[0][1] == 2


def test_a_spent_budget_waits_for_a_failed_read_to_work():
    job = Job(rule("non-zero-exit", "resubmit", budget=1, refill="checkpoint")).lose("non-zero-exit", 1)
    job.start().publishes(5).unreadable = True
    assert job.end("non-zero-exit", 1).record.outcome is None

    job.unreadable = False
    assert job.wait("10s").causes == ["non-zero-exit", "non-zero-exit", None]


@pytest.mark.parametrize(
    "junk", ["step=" + "9" * 16 + ",,", "step=-1,,", "step=1,2," + "9" * 11, "step=\u0663,,", "published=,", "\0", ""]
)
def test_what_does_not_fit_the_format_is_ignored(junk):
    assert progress.parse(f"{junk} published=4,") == Reported(published=4)
