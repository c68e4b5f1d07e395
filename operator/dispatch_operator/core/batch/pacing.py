"""Saves status writes for a large batch, since each costs the API server as much as writing the whole spec.

A job's UID has to be recorded before the job is opened. All other progress can be worked out again from the jobs, so
it may wait for that write.
"""

from datetime import timedelta
from typing import Any

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.effects import BatchEffect, CreateJob, EditJob
from dispatch_operator.core.effects import Deferral

_LARGE_SPEC_BYTES = 32 * 1024
_MAX_WAIT = timedelta(seconds=10)
_UNDER_WAY = ("Submitting", "Queued", "Running")
_PROGRESS: dict[str, Any] = {
    **dict.fromkeys(("tasks", "active", "submitting", "failed_indexes", "failed_indexes_cut"), True),
    **dict.fromkeys(("failed_jobs", "task_failures", "phase", "message", "conditions"), True),
    **dict.fromkeys(("usage", "finished_usage"), True),
    "selections": {"__all__": {"next_group"}},
    "retry": {"next_group"},
}


def deferral(before: BatchStatus, ctx: BatchContext) -> Deferral[BatchEffect] | None:
    after = ctx.record
    if ctx.batch.spec_size < _LARGE_SPEC_BYTES or ctx.wake_at == ctx.now or after.trouble:
        return None
    if before.phase not in _UNDER_WAY or after.phase not in _UNDER_WAY:
        return None
    if after.submitting not in (None, before.submitting):
        return None
    if before.model_dump(exclude=_PROGRESS) != after.model_dump(exclude=_PROGRESS):
        return None
    # A new job is gated, and an edit follows from what is already recorded. A release needs the counts stored first.
    return Deferral(_MAX_WAIT, [effect for effect in ctx.effects if isinstance(effect, CreateJob | EditJob)])
