"""What `status`, `watch`, `run`, `report` and `rerun` say of a job that has moved."""

import csv
from datetime import timedelta
from types import SimpleNamespace

import pytest

from cli.plugin import stored
from cli.test_report import Page
from core.story import Story, rule
from dispatch_operator.cli.commands.status import _print_details
from dispatch_operator.cli.commands.watch import show_progress
from dispatch_operator.cli.report.figures import csv_lines, figures
from dispatch_operator.cli.report.text import text_lines
from dispatch_operator.cli.run_report import JobReport
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.report import Report
from dispatch_operator.client.rerun import rerun
from dispatch_operator.client.timeline import timeline
from simulation.timeline import START

MOVED = "Moved to fallback campus, on backend slurm"


def story(budget=1):
    """It has one GPU, and four once it has moved."""
    fallbacks = [{"name": "campus", "backend": "slurm", "resources": {"gpus": 4}}]
    moving = rule("preempted", "resubmit", budget=budget, whenSpent="fall-back")
    told = Story(moving, others={"slurm": {"outside": True}}, fallbacks=fallbacks, resources={"gpus": 1})
    return told.edit(created=START)


def preempted(told, times):
    for _ in range(times):
        told.start().wait("1h").end("preempted")
    return told


def as_stored(told):
    return stored(told.status, {"creationTimestamp": START.isoformat(), "generation": 1})


def report(told, since=None):
    totals = Report(None, since and told.now - since, told.now)
    totals.add(as_stored(told))
    return figures(totals)


def where(found):
    return [(row["name"], row["fallback"], row["losses"], row["gpuHours"]) for row in found["backends"]]


@pytest.fixture
def moved():
    """Two hours are lost before the move and one after it, and two are kept."""
    return preempted(story(), 3).start().wait("2h").end("none", 0)


def test_the_timeline_has_the_move_between_the_loss_and_the_attempt_that_follows(moved):
    entries = [what.partition("\n")[0] for _, what in timeline(as_stored(moved))]

    at = entries.index(MOVED)
    assert "ended with preempted" in entries[at - 1]
    assert entries[at + 1] == "Attempt 3/1 at fallback campus, on backend slurm: Chosen"
    assert "Attempt 1/1 on backend pods: Chosen" in entries


def test_status_says_that_a_renewed_budget_is_that_of_the_fallback(moved, capsys):
    _print_details(as_stored(moved), None)

    assert "Rule 0 has spent 1 of its budget of 1 at fallback campus\n" in capsys.readouterr().out


async def test_watch_and_run_tell_a_move_once(moved, capsys):
    job = as_stored(moved)
    told = JobReport(Connection("team"), job)

    await show_progress(None, job)
    told.state(job)
    told.state(job)

    assert [text.count(MOVED) for text in capsys.readouterr()] == [1, 1]


async def test_rerun_says_that_the_new_job_does_not_start_at_the_fallback(moved):
    async def get(path):
        return as_stored(moved).document if path.endswith("/train") else None

    new = await rerun(SimpleNamespace(get=get), "team", (None, "train"))

    assert "note: dj/train ended at fallback campus; the new job starts where the spec itself says" in new.remarks


def test_the_report_counts_each_execution_where_it_ran_with_its_own_gpus(moved):
    found = report(moved)

    assert where(found) == [("slurm", "campus", 1, 12), ("pods", None, 2, 2)]
    assert (found["total"]["gpuHours"], found["total"]["lostGpuHours"]) == (14, 6)
    cells = ["slurm", "campus", "1", "1", "2h", "12.0", "1h", "0s", "0s", "4.0"]
    assert cells in [line.split() for line in text_lines(found)]
    assert " ".join(cells[1:]) in " ".join(filter(None, Page(found).texts))
    rows = [row for row in csv.DictReader(csv_lines(found)) if row["by"] == "backend"]
    assert [(row["fallback"], row["gpuHours"]) for row in rows] == [("campus", "12.0"), ("", "2.0")]


def test_a_backend_that_was_left_before_the_window_is_not_in_the_report(moved):
    assert where(report(moved, timedelta(hours=1))) == [("slurm", "campus", 0, 4)]


@pytest.mark.parametrize(("losses", "named"), [(17, ["slurm", "pods"]), (19, ["slurm", None])])
def test_folded_history_goes_to_a_backend_only_if_it_is_all_from_there(losses, named):
    found = report(preempted(story(budget=9), losses))

    assert sorted((row["name"] for row in found["backends"]), key=str) == sorted(named, key=str)
    assert sum(row["gpuHours"] for row in found["backends"]) == found["total"]["gpuHours"] == 10 + 4 * (losses - 10)
    assert any("spans a move" in note for note in found["notes"]) == (None in named)


@pytest.mark.parametrize(("later", "noted"), [("gpu-1", 1), ("gpu-2", 0)])
def test_the_report_says_if_a_nodes_name_had_losses_on_two_schedulers(later, noted):
    told = story()
    for node in "gpu-1", "gpu-1", later:
        told.start(node).wait("1h").end("preempted")

    note = "Losses on 1 node (gpu-1) come from several schedulers (Kubernetes, backend slurm)."
    assert sum(one.startswith(note) for one in report(told)["notes"]) == noted
