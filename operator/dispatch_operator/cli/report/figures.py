"""The report as rows of plain values, the worst first. This is its JSON, and its CSV is the same rows in one table."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from dispatch_operator.api.text import LONGEST_NAME, printable
from dispatch_operator.cli.cells import counted, inert, quoted
from dispatch_operator.client.report import Losses, NodeLosses, PlaceTotals, Report
from dispatch_operator.client.usage import Place
from dispatch_operator.core.context import timestamp

Row = dict[str, Any]
K = TypeVar("K", str, str | None)

MIN_FAULTS = 2
"""From this many faults on, a node is a suspect."""
_GROUPS = {"namespaces": "namespace", "backends": "backend", "causes": "cause", "reasons": "reason", "nodes": "node"}
_CSV_COLUMNS = (
    *("name", "jobs", "losses", "goodput", "queuedSeconds", "startingSeconds", "keptSeconds", "lostSeconds"),
    *("recoveringSeconds", "heldSeconds", "gpuHours", "lostGpuHours", "suspect", "faults", "faultJobs"),
    *("faultLostSeconds", "faultLostGpuHours", "unclear", "other", "lastFaultAt", "lastFaultJob", "kinds", "fallback"),
)
_MAX_NAMED = 5


def figures(report: Report) -> Row:
    namespaces = [{"name": name} | _usage_row(report, name) for name in sorted(report.usages)]
    nodes = [_node_row(name, losses) for name, losses in report.nodes.items()]
    backends = [_backend_row(place, totals) for place, totals in report.places.items()]
    return {
        "namespace": report.namespace,
        "since": report.since and timestamp(report.since),
        "until": timestamp(report.until),
        "total": _usage_row(report, *report.usages),
        "namespaces": sorted(namespaces, key=lambda row: (-row["lostGpuHours"], -row["lostSeconds"])),
        "backends": sorted(backends, key=lambda row: (*_order(row, "gpuHours", "keptSeconds"), row["fallback"] or "")),
        "causes": _loss_rows(report.causes),
        "reasons": _loss_rows(report.reasons),
        "nodes": sorted(nodes, key=lambda row: _order(row, "faultJobs", "faults", "unclear", "jobs", "losses")),
        "estimated": report.estimated,
        "incomplete": report.incomplete,
        "unreadable": [{"job": job, "problem": problem} for job, problem in report.unreadable.items()],
        "notes": list(_notes(report)),
    }


def table_rows(found: Row, group: str) -> list[Row]:
    """A single row of backends would only repeat the total."""
    return [] if group == "backends" and len(found[group]) == 1 else found[group]


def csv_lines(found: Row) -> Iterator[str]:
    yield ",".join(("by", *_CSV_COLUMNS))
    rows = [(by, row) for group, by in _GROUPS.items() for row in table_rows(found, group)]
    for by, row in [("total", found["total"]), *rows]:
        yield ",".join([by, *(quoted(inert(_csv_text(row.get(column)))) for column in _CSV_COLUMNS)])


def kinds_text(kinds: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in kinds.items())


def _csv_text(value: object) -> str:
    if isinstance(value, dict):
        return kinds_text(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _usage_row(report: Report, *namespaces: str) -> Row:
    jobs = sum(len(report.usages[name]) for name in namespaces)
    losses = sum(report.namespaces[name].count for name in namespaces)
    return {"jobs": jobs, "losses": losses} | report.usage_of(*namespaces).model_dump(by_alias=True, exclude={"until"})


def _loss_row(name: str | None, losses: Losses) -> Row:
    return {
        "name": name,
        "jobs": len(losses.jobs),
        "losses": losses.count,
        "lostSeconds": losses.lost_seconds,
        "recoveringSeconds": losses.recovering_seconds,
        "heldSeconds": losses.held_seconds,
        "lostGpuHours": round(losses.lost_gpu_hours, 6),
    }


def _loss_rows(totals: Mapping[K, Losses]) -> list[Row]:
    return sorted((_loss_row(name, losses) for name, losses in totals.items()), key=_order)


def _backend_row(place: Place, totals: PlaceTotals) -> Row:
    ran = {"jobs": len(totals.jobs), "keptSeconds": totals.usage.kept_seconds, "gpuHours": totals.usage.gpu_hours}
    return _loss_row(place.backend, totals.losses) | {"fallback": place.fallback} | ran


def _node_row(name: str | None, node: NodeLosses) -> Row:
    faults = node.by_blame["node"]
    kinds = sorted(node.all.kinds.items(), key=lambda kind: (kind[0] not in faults.kinds, -kind[1], kind[0]))
    return _loss_row(name, node.all) | {
        "suspect": name is not None and faults.count >= MIN_FAULTS,
        "faults": faults.count,
        "faultJobs": len(faults.jobs),
        "faultLostSeconds": faults.lost_seconds,
        "faultLostGpuHours": round(faults.lost_gpu_hours, 6),
        "unclear": node.by_blame["unclear"].count,
        "other": node.by_blame["other"].count,
        "lastFaultAt": faults.last and timestamp(faults.last[0]),
        "lastFaultJob": faults.last and faults.last[1],
        "kinds": dict(kinds),
    }


def _order(row: Row, *first: str) -> tuple[object, ...]:
    """The row of losses that have no node, or no reason, is last."""
    sizes = (-row[key] for key in (*first, "lostGpuHours", "lostSeconds", "losses"))
    return row["name"] is None, *sizes, row["name"]


def _notes(report: Report) -> Iterator[str]:
    yield "Deleted jobs are not in this report, including those that ttlAfterFinished removed."
    if report.estimated:
        yield (
            f"The window begins inside the folded history of {_named(report.estimated)}. That history has no dates, "
            "so it is counted in proportion to its time in the window."
        )
    if report.incomplete:
        yield f"An earlier release folded the oldest history of {_named(report.incomplete)}. Its time is left out."
    if mixed := report.places.get(Place(None)):
        yield f"The folded history of {_named(sorted(mixed.jobs))} spans a move, so it is listed under no backend."
    if shared := sorted(name for name, node in report.nodes.items() if name and len(node.schedulers) > 1):
        schedulers = sorted(set().union(*(report.nodes[name].schedulers for name in shared)))
        where = f"{_named(shared, 'node')} come from several schedulers ({', '.join(schedulers)})"
        yield f"Losses on {printable(where, 8 * LONGEST_NAME)}. One name may stand for different machines."
    if report.overstated:
        yield (
            f"An earlier release did not record the checkpoints of {_named(report.overstated)}. "
            "All of each run that was lost then counts as lost."
        )


def _named(names: list[str], noun: str = "job") -> str:
    more = ", ..." if len(names) > _MAX_NAMED else ""
    return f"{counted(len(names), noun)} ({', '.join(names[:_MAX_NAMED])}{more})"
