"""The report for people: the words and columns that the terminal and the page share, and the terminal's layout."""

import textwrap
from collections.abc import Iterator

from dispatch_operator.api.text import LONGEST_NAME, printable
from dispatch_operator.cli.cells import aligned, counted, hours, percent, rough_duration
from dispatch_operator.cli.report.figures import Row, kinds_text, table_rows
from dispatch_operator.client.usage import KINDS

_COSTS = {"lostSeconds": "Lost", "recoveringSeconds": "Recovering", "heldSeconds": "Held", "lostGpuHours": "Lost GPU h"}
_LOSSES = {"losses": "Losses", "jobs": "Jobs"} | _COSTS
_TIMES = {f"{kind}Seconds": kind.title() for kind in KINDS}
_USAGE = {"jobs": "Jobs", "losses": "Losses", "goodput": "Goodput"} | _TIMES | {"gpuHours": "GPU h"} | _COSTS
_RAN = {"jobs": "Jobs", "losses": "Losses", "keptSeconds": "Kept", "gpuHours": "GPU h"}
COLUMNS = {
    "namespaces": {"name": "Namespace"} | _USAGE,
    "backends": {"name": "Backend", "fallback": "Fallback"} | _RAN | _COSTS,
    "causes": {"name": "Cause"} | _LOSSES,
    "reasons": {"name": "Reason"} | _LOSSES,
    "nodes": {"name": "Node", "faults": "Faults", "unclear": "Unclear", "other": "Other", "jobs": "Jobs"} | _COSTS,
}
BLAME = {
    "faults": "the node was lost, its GPU failed or a health agent marked it",
    "unclear": "hangs, failed launches, network errors and the like, which may be the node's doing",
    "other": "errors in the job, its limits, cancels and preemptions",
}
_WIDTH = 100


def cell(row: Row, key: str) -> str:
    value = row[key]
    if key.endswith("Seconds"):
        return rough_duration(value)
    if key.endswith("Hours"):
        return hours(value)
    if key == "goodput":
        return percent(value) if life(row) else "-"
    if isinstance(value, int):
        return f"{value:,}"
    return one_line(kinds_text(value) if key == "kinds" else value or "(none)")


def one_line(text: str) -> str:
    return printable(text, 8 * LONGEST_NAME).replace("\n", " ")


def life(row: Row) -> int:
    return sum(row[key] for key in _TIMES)


def scope(found: Row) -> str:
    where = f"the namespace {found['namespace']}" if found["namespace"] else "all namespaces"
    return (
        f"{where}, from {found['since']} to {found['until']}" if found["since"] else f"{where}, until {found['until']}"
    )


def suspicion(node: Row) -> str:
    gpus = f" and {hours(node['faultLostGpuHours'])} GPU hours" if node["faultLostGpuHours"] else ""
    last = f" The latest was in {node['lastFaultJob']}, at {node['lastFaultAt']}." if node["lastFaultAt"] else ""
    faults = f"{counted(node['faults'], 'fault')} in {counted(node['faultJobs'], 'job')}"
    return f"{faults} threw away {rough_duration(node['faultLostSeconds'])}{gpus}.{last}"


def text_lines(found: Row) -> Iterator[str]:
    total = found["total"]
    yield f"Usage of {scope(found)}"
    yield from _summary(total) if total["jobs"] else ["There is no job to count."]
    if suspects := [node for node in found["nodes"] if node["suspect"]]:
        yield from ("", "Nodes that keep failing")
        yield from (f"  {cell(node, 'name')}: {suspicion(node)}" for node in suspects)
    for group, columns in COLUMNS.items():
        if rows := table_rows(found, group):
            shown = columns | {"kinds": "What"} if group == "nodes" else columns
            headers = [header.upper().replace(" ", "-") for header in shown.values()]
            yield ""
            yield from aligned([headers, *([cell(row, key) for key in shown] for row in rows)])
    yield ""
    legend = [f"{key.upper()}: {meaning}." for key, meaning in BLAME.items()] if found["nodes"] else []
    for note in (*legend, *found["notes"]):
        yield from textwrap.wrap(note, _WIDTH, break_long_words=False, break_on_hyphens=False)
    if found["unreadable"]:
        yield f"Left out: {counted(len(found['unreadable']), 'job')} that cannot be read."


def _summary(total: Row) -> Iterator[str]:
    losses = counted(total["losses"], "loss", "losses")
    yield f"Goodput {cell(total, 'goodput')}, with {losses} among {counted(total['jobs'], 'job')}"
    yield "Time: " + ", ".join(f"{cell(total, f'{kind}Seconds')} {kind}" for kind in KINDS)
    if total["gpuHours"]:
        yield f"GPU hours: {cell(total, 'gpuHours')}, of which {cell(total, 'lostGpuHours')} were lost"
