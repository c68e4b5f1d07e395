"""`report`, on stored jobs."""

import asyncio
import csv
import json
import re
from datetime import timedelta
from html.parser import HTMLParser
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from cli.lives import NOW, folded, lived, plan, ran
from cli.plugin import run
from dispatch_operator.cli import options
from dispatch_operator.cli.report.figures import csv_lines, figures
from dispatch_operator.cli.report.page import page
from dispatch_operator.cli.report.text import life, text_lines
from dispatch_operator.client.report import Report
from dispatch_operator.client.subjects import StoredJob

EVICTED = lived("a", 100, ran(90, 60, "preempted", "n1", saved=70), ran(55), gpus=2, nodes=3)
MONTH = lived("month", 1100, ran(100), folded=folded(100, kept=900, lost=100))


def report(*jobs, since=None):
    totals = Report(None, since and NOW - timedelta(minutes=since), NOW)
    for job in jobs:
        totals.add(job)
    return figures(totals)


def minutes(row):
    return {key.removesuffix("Seconds"): value / 60 for key, value in row.items() if key.endswith("Seconds") and value}


class Page(HTMLParser):
    def __init__(self, found):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(page(found))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_a_live_job_counts_up_to_now():
    found = report(EVICTED)

    assert minutes(found["total"]) == {"queued": 10, "kept": 75, "lost": 10, "recovering": 5}
    assert [found["total"][key] for key in ("goodput", "gpuHours", "lostGpuHours")] == [0.75, 8.5, 1]
    for group, name in (("causes", "preempted"), ("reasons", None), ("nodes", "n1")):
        (row,) = found[group]
        assert (row["name"], row["losses"], minutes(row)) == (name, 1, {"lost": 10, "recovering": 5})


@pytest.mark.parametrize(
    ("since", "spent", "losses"),
    [
        (500, {"queued": 10, "kept": 75, "lost": 10, "recovering": 5}, 1),
        (64, {"kept": 55, "lost": 4, "recovering": 5}, 1),
        (57, {"kept": 55, "recovering": 2}, 1),
        (55, {"kept": 55}, 0),
    ],
)
def test_a_job_is_cut_at_the_edge_of_the_window(since, spent, losses):
    total = report(EVICTED, lived("over", 900, ran(890, 600, "hung")), since=since)["total"]

    assert (total["jobs"], minutes(total), total["losses"]) == (1, spent, losses)


@pytest.mark.parametrize(
    ("since", "spent", "losses", "nodes", "estimated"),
    [
        (None, {"kept": 1000, "lost": 100}, 4, ["old"], []),
        (1100, {"kept": 1000, "lost": 100}, 4, ["old"], []),
        (600, {"kept": 550, "lost": 50}, 2, ["old"], ["team/month"]),
        (110, {"kept": 109, "lost": 1}, 0, [None], ["team/month"]),
        (100, {"kept": 100}, 0, [], []),
    ],
)
def test_folded_history_counts_in_proportion_to_its_time_in_the_window(since, spent, losses, nodes, estimated):
    found = report(MONTH, since=since)

    assert (minutes(found["total"]), found["total"]["losses"]) == (spent, losses)
    assert ([node["name"] for node in found["nodes"]], found["estimated"]) == (nodes, estimated)
    assert any("team/month" in note for note in found["notes"]) == bool(estimated)


def test_what_an_earlier_release_folded_counts_as_losses_with_no_time():
    old = lived("old", 1000, ran(100), folded={"executions": {"preempted": 7}})

    found = report(old)

    assert (found["total"]["losses"], minutes(found["total"]), found["incomplete"]) == (7, {"kept": 100}, ["team/old"])
    assert (report(old, since=500)["total"]["losses"], report(old, since=50)["incomplete"]) == (0, [])


def test_a_note_says_that_an_earlier_release_recorded_no_checkpoints():
    isolated = plan(1, 1) | {"checkpoint": "isolated"}
    old = lived("old", 100, ran(90, 50, "preempted", runningAt=None), ran(40), plan=isolated)
    new = lived("new", 100, ran(90, 50, "preempted"), ran(40), plan=isolated)

    assert "did not record the checkpoints of 1 job (team/old)" in report(old, new)["notes"][-1]


def test_a_node_that_fails_comes_before_one_that_only_saw_bugs_and_cancels():
    bugs = [lived(f"bug{n}", 900, ran(890, 10, "non-zero-exit", "busy")) for n in range(5)]
    cancelled = lived("c", 900, ran(890, 10, "cancelled", "busy"))
    gpu = lived("g", 50, ran(40, 30, "non-zero-exit", "bad", reason="gpu-fault"), ran(29, 20, "hung", "bad"))
    lost = lived("l", 50, ran(40, 35, "node-lost", "bad"), ran(30, 25, "node-lost", "once"), namespace="lab")

    found = report(*bugs, cancelled, gpu, lost)

    keys = ("name", "suspect", "faults", "faultJobs", "unclear", "other", "jobs", "faultLostSeconds", "lastFaultJob")
    assert [tuple(node[key] for key in keys) for node in found["nodes"]] == [
        ("bad", True, 2, 2, 1, 0, 2, 900, "team/g"),
        ("once", False, 1, 1, 0, 0, 1, 300, "lab/l"),
        ("busy", False, 0, 0, 0, 6, 6, 0, None),
    ]
    assert "  bad: 2 faults in 2 jobs threw away 15m and 0.25 GPU hours." in "\n".join(text_lines(found))
    assert "1 node keeps failing" in Page(found).texts
    for group in ("namespaces", "causes", "reasons", "nodes"):
        assert sum(row["lostSeconds"] for row in found[group]) == found["total"]["lostSeconds"]


def test_only_a_job_with_a_life_counts():
    planned, unseen = lived("planned", 10, phase="Planned"), lived("unseen", 10, phase=None, plan=None)
    planned.spec["planOnly"] = True
    refusal = {"class": "Invalid", "step": 1, "message": "No."}
    refused = lived("refused", 10, phase="Refused", plan=None, refusal=refusal)

    found = report(planned, unseen, refused, lived("waiting", 7, phase="Waiting"))

    assert (found["total"]["jobs"], minutes(found["total"]), found["unreadable"]) == (1, {"queued": 7}, [])


@pytest.mark.parametrize(
    "damage", [{"executions": "gone"}, {"plan": None}, {"executions": [], "folded": {"executions": {"hung": 1}}}]
)
def test_an_unreadable_job_is_named_and_the_rest_count(damage):
    found = report(lived("bad", 10, ran(5), **damage), EVICTED)

    assert (found["total"], [one["job"] for one in found["unreadable"]]) == (report(EVICTED)["total"], ["team/bad"])
    assert "team/bad" in Page(found).texts


def test_jobs_of_the_first_release_count_for_their_whole_life():
    files = (Path(__file__).parents[1] / "release/v1").glob("*.jsonl")
    captured = [json.loads(line)["resource"] for file in files for line in file.read_text().splitlines()]
    submitted = [StoredJob(one) for one in captured if one.get("status", {}).get("submissions")]
    assert len(submitted) > 20

    for job in submitted:
        found = report(job)
        assert (found["total"]["jobs"], found["unreadable"]) == (1, [])
        assert job.result or found["incomplete"] or life(found["total"]) == (NOW - job.created).total_seconds()


def test_every_format_has_the_same_figures():
    found = report(EVICTED, MONTH)
    rows = [found["total"], *(row for group in ("namespaces", "causes", "reasons", "nodes") for row in found[group])]

    for row, line in zip(rows, csv.DictReader(csv_lines(found)), strict=True):
        numbers = {key: value for key, value in row.items() if type(value) in (int, float)}
        assert {key: float(line[key]) for key in numbers} == numbers
    cells = ["team", "2", "5", "89.6%", "10m", "0s", "17h55m", "1h50m", "5m", "0s", "26.8", "2.7"]
    assert cells in [line.split() for line in text_lines(found)]
    assert " ".join(cells[1:]) in " ".join(filter(None, Page(found).texts))


def test_text_in_a_record_stays_text():
    node = '=cmd|"<script>alert(1)</script>,\x1b[2J\né'
    found = report(lived("a", 10, ran(9, 8, "node-lost", node), ran(7, 6, "node-lost", node, reason="<img src=x>")))

    html = Page(found)

    assert not html.tags & {"script", "img", "link"}
    assert not {name for name, _ in html.attributes} & {"src", "href"}
    assert '=cmd|"<script>alert(1)</script>, é' in html.texts
    assert page(found).isascii()
    assert list(csv.DictReader(csv_lines(found)))[-1]["name"].startswith("'=cmd|\"<script>")
    assert all(line.isprintable() for line in text_lines(found))


def test_an_empty_report_says_so_and_that_deleted_jobs_are_not_in_it():
    for text in ("\n".join(text_lines(report())), page(report())):
        assert "There is no job to count" in text
        assert "Deleted jobs are not in this report" in text


@pytest.mark.parametrize(("text", "hours"), [("7d", 168), ("2w", 336), ("1d12h", 36), ("1.5d", 36), ("90m", 1.5)])
def test_since_takes_days_and_weeks(text, hours):
    assert options.window(text) == timedelta(hours=hours)


@pytest.mark.parametrize("text", ["7", "", "0", "-1d", "7 days", "9" * 400 + "d", "2030-01-01"])
def test_a_bad_since_is_refused_with_an_example(text):
    result = run("report", f"--since={text}")

    assert result.exit_code == 2
    assert re.search(r"--since.*as in 7d", result.stderr, re.DOTALL)


async def test_the_command_reads_every_page_and_counts_a_batch_through_its_jobs(kubeconfig):
    owner = {"apiVersion": "dispatch-operator.dev/v1alpha1", "kind": "DispatchBatch", "name": "b", "uid": "b"}
    jobs = [lived(f"b-{n}", 10, ran(9, 8, "none")).document for n in range(1200)]
    for job in jobs:
        job["metadata"]["ownerReferences"] = [owner]
    jobs[600]["status"]["executions"] = "gone"
    asked = []

    async def answer(request):
        if "limit" not in request.query:
            return web.json_response({})
        asked.append(request.path.rpartition("/")[2])
        start = int(request.query.get("continue") or 0)
        end = start + int(request.query["limit"])
        return web.json_response({"metadata": {"continue": str(end)} if jobs[end:] else {}, "items": jobs[start:end]})

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}
        context = {"name": "c", "context": {"cluster": "c"}}
        kubeconfig.write_text(json.dumps({"clusters": [cluster], "contexts": [context], "current-context": "c"}))
        result = await asyncio.to_thread(run, "report", "-A", "-o", "json")

    total = json.loads(result.stdout)["total"]
    assert (result.exit_code, total["jobs"], total["keptSeconds"], asked) == (0, 1199, 1199 * 60, ["dispatchjobs"] * 3)
    assert "team/b-600 is left out" in result.stderr
