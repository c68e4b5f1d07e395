"""Records what rank 0 wrote to DISPATCH_RESULT, and what is wrong with the results of a batch's job."""

from dispatch_operator.api.history import Execution
from dispatch_operator.api.text import printable
from dispatch_operator.core import results
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job import places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.run.wording import all_output


def note(ctx: JobContext) -> None:
    record = ctx.record
    record.result_warning = ctx.seen.result_warning or record.result_warning
    # Only the last execution's counts, since one that was lost may have written something else.
    if record.result or record.result_warning or not (record.outcome and record.executions):
        return
    execution = record.executions[-1]
    written = next((obj.result for obj in ctx.objects_of(execution).objects if obj.result and not obj.rank), "")
    outside = places.resolved_at(record, execution.submission).backend.outside
    if not results.trimmed(written) or (not outside and _is_output(execution, written)):
        return
    try:
        results.parse(written)
    except results.BadResultError as problem:
        record.result_warning = f"No result is kept for the job: {problem}"
        ctx.effects.append(announcement(record.result_warning))
    else:
        record.result = results.trimmed(written)


def announcement(warning: str) -> Announce:
    return Announce("result", "ResultNotKept", warning, warning=True)


def _is_output(execution: Execution, written: str) -> bool:
    """The kubelet puts the end of the log in the place of a result that a failed pod did not write."""
    output = all_output(execution).removeprefix("...")
    return bool(output) and printable(written, 2 * results.FILE_BYTES).endswith(output)
