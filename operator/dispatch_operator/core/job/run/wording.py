"""The words for a loss. Its output stands once, so that `kubectl describe` stays short."""

from dispatch_operator.api.history import Execution, Loss
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.core.diagnosis.signatures import NODE_UNHEALTHY
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.job.record import standing_loss
from dispatch_operator.core.job.run import losses

_DOUBT = " No rank is singled out"


def sentence(lost: losses.Lost) -> str:
    obj, end = lost
    who = obj.name if (rank := losses.rank_of(lost)) is None else f"Rank {rank}"
    what = f"{'It fell silent' if end.cause == 'hung' else who}: {end.detail or end.cause}"
    return printable(what.rstrip(".") + ".", 500)


def hang_sentence(loss: Loss, nodes: int) -> str:
    silence = without_doubt(loss).partition(" It began on")[0]
    if nodes == 1:
        return silence
    return f"{silence}{_DOUBT}." if loss.rank is None else f"{silence} It began on rank {loss.rank}."


def without_doubt(loss: Loss) -> str:
    return (loss.summary or loss.detail or "").partition(_DOUBT)[0]


def last_lines(text: str) -> str:
    return printable("\n".join(text[-4096:].replace(LINE_BREAK, "").splitlines()[-20:]), 700, keep_end=True)


def with_output(loss: Loss, summary: str, heading: str, lines: str) -> Loss:
    detail = f"{summary} {heading}:\n{lines}" if lines else summary
    return loss.model_copy(update={"detail": detail, "summary": summary if lines else None})


def with_sentence(loss: Loss, summary: str) -> Loss:
    return with_output(loss, summary, _heading(loss), loss.output)


def has_error(loss: Loss) -> bool:
    """Whether its output is an error, and not just the last lines or a stack."""
    return _heading(loss).endswith("error")


def lead(loss: Loss) -> str:
    """The first sentence of the message: who failed, why, and the error."""
    if not loss.evidence:
        return ""
    line, heading = loss.output.rpartition("\n")[2], _heading(loss)
    who = "The job" if loss.rank is None or loss.cause in ("no-capacity", "launch-failed") else f"Rank {loss.rank}"
    what = f"{who} {'hung' if loss.cause == 'hung' else 'failed'}{f' with {loss.reason}' if loss.reason else ''}"
    if loss.reason == NODE_UNHEALTHY or not line:
        line = loss.evidence.partition("\n")[0]
    elif heading == f"{who} was in":
        what += " in"
    elif not has_error(loss):
        what += f", and {heading[:1].lower()}{heading[1:]}"
    return f"{what}: {printable(line, 300).rstrip('.')}."


def all_output(loss: Loss) -> str:
    """The longer of the evidence and the output in the detail. Each repeats a part of the other."""
    return loss.output if (loss.evidence or "") in loss.output else loss.evidence or ""


def standing_output(record: JobStatus) -> str:
    """The output behind a hold or a failure."""
    return all_output(loss) if (loss := standing_loss(record)) else ""


def ending(execution: Execution, verdict: str) -> str:
    why = f"{execution.cause} ({execution.reason})" if execution.reason else execution.cause
    return f"Execution {execution.id} ended with {why}, and {verdict}. {execution.summary or execution.detail}"


def _heading(loss: Loss) -> str:
    return (loss.detail or "")[len(loss.summary or "") :].partition(":\n")[0].strip() if loss.summary else ""
