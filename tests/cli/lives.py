"""Stored jobs with a given history. Times are minutes before NOW."""

from datetime import UTC, datetime, timedelta
from functools import cache

from cli.plugin import job
from core.story import Story
from dispatch_operator.client.subjects import StoredJob
from dispatch_operator.core.context import timestamp

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)


def ago(minutes):
    return timestamp(NOW - timedelta(minutes=minutes))


@cache
def plan(gpus, nodes):
    return Story(nodes=nodes, resources={"gpus": gpus} if gpus else {}).status["plan"]


def ran(start, end=None, cause=None, node=None, *, saved=None, **more):
    times = {"startedAt": start, "runningAt": start, "endedAt": end, "keptUntil": saved}
    fields = {key: ago(time) for key, time in times.items() if time is not None} | {"cause": cause, "node": node}
    return {key: value for key, value in fields.items() if value} | more


def lived(name, created, *runs, namespace="team", gpus=1, nodes=1, **status):
    """It is running if its last run has no end, and otherwise ended with that run."""
    executions = [{"id": f"e{n}", "epoch": n, "submission": n, "attempt": 1} | run for n, run in enumerate(runs, 1)]
    attempt = {"number": 1, "state": "Chosen", "intendedAt": ago(created)}
    submissions = [{"number": n, "epoch": n, "attempts": [attempt | {"epoch": n}]} for n in range(1, len(runs) + 1)]
    record = {"phase": "Running", "plan": plan(gpus, nodes), "submissions": submissions, "executions": executions}
    if runs and (cause := runs[-1].get("cause")):
        result = {"none": "succeeded", "cancelled": "cancelled"}.get(cause, "failed")
        outcome = {"result": result, "cause": cause, "detail": "It ended.", "at": runs[-1]["endedAt"]}
        record |= {"phase": result.title(), "outcome": outcome}
    metadata = {"name": name, "namespace": namespace, "uid": name, "creationTimestamp": ago(created), "generation": 1}
    stored = {key: value for key, value in (record | status).items() if value is not None}
    return StoredJob(job() | {"metadata": metadata, "status": stored})


def folded(until, kept, lost, node="old", count=4):
    """What is left of `count` executions that were lost with their node."""
    seconds = dict.fromkeys(("queuedSeconds", "startingSeconds", "recoveringSeconds", "heldSeconds"), 0)
    cost = {"lostSeconds": lost * 60, "lostGpuHours": lost / 60}
    usage = {"keptSeconds": kept * 60, "gpuHours": (kept + lost) / 60, "goodput": 0, "until": ago(until)}
    losses = [{"cause": "node-lost", "node": node, "count": count} | cost]
    return {"executions": {"node-lost": count}, "usage": seconds | cost | usage, "losses": losses}
