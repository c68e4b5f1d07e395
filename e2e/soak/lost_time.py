"""Works out from a job's own journals how long it ran for nothing, to check `status.usage.lostSeconds` against."""

import time
from datetime import datetime
from typing import NamedTuple


class Tick(NamedTuple):
    epoch: int
    rank: int
    at: float
    published: int | None = None


def ticks(text):
    """The ranks note the machine's uptime, since their `date` has only whole seconds."""
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    lines = map(str.split, text.splitlines())
    return [Tick(int(epoch), int(rank), booted + float(up), *map(int, step)) for epoch, rank, up, *step in lines]


def by_status(case):
    return case.statuses[-1]["usage"]["lostSeconds"]


def by_journal(case):
    """Only two times come from status, as no rank can know them: the job's end, and when a node was given up."""
    status = case.statuses[-1]
    lost = [execution for execution in case.executions if execution["cause"] != "none"]
    return sum(_lost_by(case, execution, _time(status["outcome"]["at"])) for execution in lost)


def _lost_by(case, execution, job_ended):
    own = [tick for tick in case.ticks if tick.epoch == execution["epoch"]]
    starts = {tick.rank: tick.at for tick in reversed(own)}
    if len(starts) < case.spec["nodes"]:
        return 0
    end = min(own[-1].at, job_ended)
    if execution["cause"] == "node-lost" and "stoppedAt" in execution:
        end = min(end, _time(execution["stoppedAt"]))
    kept = _last_kept_step(case, execution["epoch"])
    return max(
        0, end - max(*starts.values(), *(tick.at for tick in own if tick.published and tick.published <= kept), 0)
    )


def _last_kept_step(case, epoch):
    """What the last execution to resume got from this one. With none after it, all that it published is kept."""
    later = [entry for entry in case.entries_of("resumed") if entry.epoch > epoch]
    if not later:
        return float("inf")
    steps = (word.partition(":") for word in max(later, key=lambda entry: entry.epoch).words)
    return max((int(step) for step, _, by in steps if int(by) == epoch), default=0)


def _time(text):
    return datetime.fromisoformat(text).timestamp()
