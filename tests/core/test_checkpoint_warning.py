"""Status warns of a job that has an isolated checkpoint and never calls the helper."""

from functools import partial

import pytest

from core.story import Story, rule
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.core.checkpoints import _CALLED, _NOT_CALLED
from dispatch_operator.core.port import BackendError

AGAIN = rule("preempted node-lost non-zero-exit launch-failed", "resubmit", budget=3)


class Job(Story):
    def __init__(self, *rules, **spec):
        self.reads = 0
        super().__init__(*rules or [AGAIN], **{"checkpoint": {"path": "/c"}} | spec)
        self.scheduler.first_output = self._first_output

    @property
    def warning(self):
        return self.record.checkpoint_warning

    def prints(self, *lines):
        self.scheduler.entries[self.ranks()[0].uid].output += "".join(f"{line}\n" for line in lines)
        return self

    def exits(self, *called, cause="none"):
        for rank, one in enumerate(called):
            self.scheduler.change(self.ranks()[rank].uid, helper_called=one)
            self.end(cause, rank=rank)
        return self

    async def _first_output(self, job, target):
        self.reads += 1
        if "logs" in self.scheduler.failing:
            raise BackendError("forbidden")
        return await self.scheduler.output(job, target)


@pytest.mark.parametrize("cause", ["preempted", "node-lost", "non-zero-exit"])
def test_the_warning_comes_as_the_rerun_starts_changes_no_verdict_and_stays(cause):
    job = Job().lose(cause)
    assert [request.ran_before for request in job.scheduler.requests] == [False, True]

    job.prints(_NOT_CALLED).start()
    assert "set spec.checkpoint.framework" in job.warning
    assert "status.checkpointWarning" in job.record.message
    job.exits(False).pause_operator("1h").look()

    assert (job.record.phase, job.escalations) == ("Succeeded", [])
    assert "A rerun started from zero" in job.warning


def test_a_job_with_a_framework_is_told_that_its_trainer_was_not_hooked():
    job = Job(checkpoint={"path": "/c", "framework": "lightning"}).start().exits(False)

    assert "The Lightning Trainer was not hooked" in job.warning


@pytest.mark.parametrize(("called", "warned"), [((False, False), True), ((False, True), False), ((False, None), False)])
def test_a_first_success_is_warned_of_only_if_every_rank_shows_that_it_made_no_call(called, warned):
    assert bool(Job(nodes=2).start().exits(*called).warning) == warned


def test_deleting_the_pod_of_the_rank_that_called_the_helper_brings_no_warning():
    job = Job(nodes=2).start().exits(False, True)

    job.scheduler.remove(job.ranks()[1].uid)

    assert job.look().warning is None


def test_neither_an_early_failure_nor_a_rerun_that_finds_the_work_done_is_warned_of():
    assert Job(rule("preempted", "escalate")).start().exits(False, cause="non-zero-exit").warning is None
    assert Job().lose("preempted").start().exits(False).warning is None


def test_the_warning_goes_when_the_rerun_gets_as_far_as_the_helper():
    running, ending = (Job().lose("preempted").prints(_NOT_CALLED).start().wait("10m") for _ in range(2))
    assert None not in (running.warning, ending.warning)

    assert running.prints(_CALLED).wait("5m").warning is None
    assert ending.exits(True).warning is None
    assert "Warning" not in running.record.message + ending.record.message


def test_a_job_that_calls_the_helper_costs_no_write_and_few_reads_and_none_before_a_rerun():
    job = Job().start().wait("1h")
    assert job.reads == 0
    job.end("preempted").start()
    writes = len(job.writes)

    for _ in range(30):
        job.wait("5m").look()

    assert (len(job.writes), job.reads) == (writes, 7)


def test_a_job_that_has_never_started_is_no_rerun():
    job = Job().end("launch-failed").start().wait("1m")

    assert (job.scheduler.requests[-1].ran_before, job.reads) == (False, 0)


def test_an_execution_whose_start_shows_only_after_its_loss_has_run():
    job = Job(AGAIN | {"backoff": "10s"}).end("preempted")

    job.change(started_at=job.now).wait("10s")

    assert job.scheduler.requests[-1].ran_before


def test_a_line_that_follows_a_long_setup_is_still_read():
    job = Job(checkpoint={"url": "s3://b"}, setup=["pip install obstore"]).lose("preempted").start().wait("20m")

    assert job.prints("installed", _NOT_CALLED).wait("20m").warning


def test_output_that_cannot_be_read_is_no_trouble_and_is_read_later():
    job = Job().lose("preempted").prints(_NOT_CALLED)
    job.scheduler.failing = {"logs"}
    assert (job.start().wait("10s").record.trouble, job.warning) == (None, None)

    job.scheduler.failing = set()

    assert job.wait("20s").warning


@pytest.mark.parametrize("spec", [{"checkpoint": None}, {"checkpoint": {"path": "/c", "mode": "shared"}}])
def test_a_job_that_has_no_use_for_the_helper_is_not_warned_of(spec):
    assert Job(**spec).start().exits(False).warning is None


def test_the_first_output_is_read_only_within_the_time_limit_that_all_reads_share(monkeypatch):
    async def out_of_time(reads):
        pass

    monkeypatch.setattr("core.story.JobHandler", partial(JobHandler, reader=out_of_time))
    job = Job().lose("preempted").prints(_NOT_CALLED).start().wait("5m")

    assert (job.reads, job.warning) == (0, None)
