"""Whether a batch's job waits for a log that has its tasks' results."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from core.story import Story, rule
from dispatch_operator.controller.job.result_keeper import ResultKeeper
from dispatch_operator.core.port import BackendError, Found


async def nothing(_path):
    return None


async def test_an_unreadable_log_is_waited_for_only_while_the_job_is_on_its_backend():
    moving = rule("preempted", "resubmit", budget=1, fallBack=True)
    fallbacks = [{"name": "next", "backend": "other"}]
    story = Story(moving, others={"other": {}}, fallbacks=fallbacks, report=True, command=["t 0 - "]).start()
    running, ended = story.record, replace(story.ranks()[0], alive=False, reports=("S\n+",))
    story.others["other"].replies = ["temporary"]
    moved, job = story.end("preempted").record, replace(story.jobs["train"].subject, in_batch=True)

    def keep(record):
        return ResultKeeper(SimpleNamespace(get=nothing)).keep(story.first, job, record, Found([ended]))

    with pytest.raises(BackendError, match="cannot be read from the log"):
        await keep(running)
    assert (len(moved.moves), len(moved.executions), await keep(moved)) == (1, 1, None)
