"""With `spec.report`: keeps the word that each rank leaves, for later executions and for the job's batch."""

import re

from dispatch_operator.api.units import span
from dispatch_operator.core import losses
from dispatch_operator.core.identity import NO_REPORT
from dispatch_operator.core.port import Object
from dispatch_operator.core.turn import Turn

MAX_BYTES = 16 * 1024
_WORD = re.compile(r"[-.\w]{1,4096}", re.ASCII)


def collect(turn: Turn) -> None:
    """Only from the latest execution, and so never from one that a later one has replaced."""
    record = turn.record
    if not (record.executions and turn.settings.report) or record.reports_final or turn.seen.found is None:
        return
    execution, nodes = record.executions[-1], turn.settings.nodes
    if execution.cause is None or turn.open_submission:
        record.reports_final = record.outcome is not None
        return
    roster = turn.roster_of(execution)
    reports = record.reports or [NO_REPORT] * nodes
    for member in roster.members:
        for rank, text in enumerate(member.reports, member.rank or 0):
            if rank < nodes and _WORD.fullmatch(word := text.strip()) and len(word) * nodes <= MAX_BYTES:
                reports[rank] = word
    record.reports = reports
    if record.outcome:
        cleared = turn.attempt_of(execution)[1].cleared
        waiting = not cleared and (roster.unseen or any(awaited(turn, member) for member in roster.members))
        record.reports_final = not waiting or turn.reached(record.outcome.at + span(turn.settings.cleanup_deadline))


def awaited(turn: Turn, member: Object) -> bool:
    """Whether the object is still to be retained, because its report will come when it has stopped."""
    if not turn.settings.report or turn.record.reports_final or turn.open_submission or not turn.record.executions:
        return False
    last = turn.record.executions[-1]
    latest = (member.submission, member.attempt) == (last.submission, last.attempt)
    stopping = member.alive and member.nodes and not member.reports and not member.delegates
    return bool(latest and stopping) and not losses.beyond_reach(turn, member)
