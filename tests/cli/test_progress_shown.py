"""Progress and usage in `status`, `watch` and a handle."""

import io
import sys
from datetime import timedelta

import pytest

from batch.world import started
from cli.lives import NOW, ago, folded, lived, ran
from dispatch_operator.cli.commands import watch
from dispatch_operator.cli.usage_text import progress_bar, progress_text, usage_lines
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.handles import Job
from dispatch_operator.client.log_cursor import LogCursor
from dispatch_operator.client.rank_output import as_written
from dispatch_operator.client.subjects import StoredBatch
from dispatch_operator.client.timeline import timeline
from dispatch_operator.client.usage import batch_usage, current_usage, life_seconds

PROGRESS = {"step": 400, "total": 1000, "secondsPerStep": 6, "stepAt": ago(0.5)}
LOST = ran(90, 60, "preempted", saved=70, checkpoint=300)


def running(*runs, phase="Running", **progress):
    return lived("a", 100, *runs or [ran(90)], phase=phase, progress=PROGRESS | progress)


def chart(job, width=80):
    return list(usage_lines(job, current_usage(job, NOW), NOW, width))


def lanes(job, width=80):
    return {line.split()[0]: line.split("|")[1] for line in chart(job, width) if "|" in line}


def test_the_chart_has_a_lane_for_each_way_that_time_was_spent():
    assert lanes(lived("a", 100, LOST, ran(55)), 48) == {
        "queued": "##                  ",
        "kept": "  ####   ###########",
        "lost": "      ##x           ",
        "recovering": "        #           ",
    }


@pytest.mark.parametrize("width", [38, 60, 80, 300])
def test_a_loss_of_seconds_shows_in_a_month_at_any_width(width):
    job = lived("a", 50_000, ran(43_000, 9000, "hung", saved=9000), ran(8999.9), folded=folded(43_000, 6900, 100))

    lines = chart(job, width)

    assert (lanes(job, width)["lost"].strip(), lanes(job, width)["recovering"].strip()) == ("x", ":")
    assert all(len(line) <= width and line.isascii() for line in lines)
    assert "~~ is the 4d20h before that, in the totals but not to scale: 4d19h kept, 1h40m lost." in " ".join(
        " ".join(lines).split()
    )


def test_a_job_with_no_life_has_no_chart():
    assert chart(lived("a", 10, plan=None)) == chart(lived("a", 0, ran(0))) == []


def test_each_execution_says_what_it_resumed_from():
    job = lived("a", 100, LOST, ran(55, resumedFrom=300))
    job.status["plan"] = job.status["plan"] | {"checkpoint": "isolated"}

    assert [what for _, what in timeline(job) if "step" in what or "resumed" in what] == [
        "Execution e1 resumed from no checkpoint that is on record",
        "Execution e1 last published step 300",
        "Execution e2 resumed from step 300",
    ]


@pytest.mark.parametrize(
    ("job", "text"),
    [
        (running(checkpoint=300), "step 400 of 1,000 (40%), about 59m30s left, checkpoint at step 300"),
        (running(stepAt=ago(30)), "step 400 of 1,000 (40%), about 59m left, reported 30m ago"),
        (running(total=None), "step 400, 6s a step"),
        (running(total=0, secondsPerStep=0.04), "step 400, 25.0 steps a second"),
        (running(secondsPerStep=None), "step 400 of 1,000 (40%)"),
        (running(step=1200), "step 1,200 of 1,000 (100%)"),
        (running(phase="Recovering"), "step 400 of 1,000 (40%)"),
        (running(LOST, ran(0.1)), "step 400 of 1,000 (40%)"),
        (running(LOST, ran(5), step=300, stepAt=None), "step 300 of 1,000 (30%)"),
        (running(step=None, total=None), None),
    ],
)
def test_the_time_left_is_given_only_when_the_live_execution_shows_it(job, text):
    assert progress_text(job.record, NOW) == text


def test_the_bar_needs_a_total():
    assert progress_bar(running().record, NOW, 55).startswith("[####......] step 400")
    assert progress_bar(running(total=None).record, NOW, 56) == "step 400, 6s a step"


STATES = [running(), running(), running(step=500), running(LOST, ran(5, resumedFrom=300), step=300)]


def test_watch_prints_each_new_step_to_a_pipe_and_says_why_it_went_back(capsys):
    display = watch._line_display()
    for state in STATES:
        display(state)

    said = [" ".join(line.split()[:5]) for line in capsys.readouterr().out.splitlines()]

    assert said[:2] == ["Running [step 400 of 1,000", "Running [step 500 of 1,000"]
    assert said[2:] == ["Execution e2 resumed from step", "Running [step 300 of 1,000"]


def test_watch_keeps_its_lines_above_the_bar_on_an_ascii_terminal(monkeypatch):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich._console", None)
    monkeypatch.setattr(sys, "stdout", screen := Terminal(io.BytesIO(), "ascii"))
    with watch._job_bar_display() as display:
        for state in (*STATES, lived("a", 9, ran(5), message="café [red]", progress=PROGRESS)):
            display(state)
        display(lived("a", 9, ran(5, 1, "none"), message="Done."))

    shown = screen.buffer.getvalue().decode()

    assert ".] step 500 of 1,000 (50%)" in shown
    assert "resumed from step 300" in shown
    assert "caf? [red]" in shown
    assert shown.endswith("Succeeded   Done.\n")


def test_reports_of_progress_are_left_out_of_the_output():
    lines = [b"dispatch-progress: step=1,9,5\n", b"loss dispatch-progress: published=2,6\n", b"0.3\n"]
    cursor = LogCursor(on_gap=pytest.fail)

    followed = list(cursor.feed(b"".join(b"2030-01-01T00:00:00Z " + line for line in lines)))

    assert b"".join(map(as_written, lines)) == b"".join(map(as_written, followed)) == b"loss 0.3\n"
    assert cursor.beyond(b"".join(followed[1:]) + b"more\n") == b"more\n"


def test_a_handle_gives_progress_and_the_usage_of_a_job_that_stored_none():
    job = lived("a", 100, LOST, ran(55, 5, "none"), progress=PROGRESS)

    status = Job(Connection("team"), job)._status_of(job)

    assert (status.progress.step, status.usage.lost_seconds, life_seconds(status.usage)) == (400, 600, 95 * 60)


async def test_a_batch_counts_its_active_jobs_up_to_now(monkeypatch):
    world = started(2).wait("30m").end("b-0").wait("30m")
    batch = StoredBatch({"status": world.status})

    async def jobs(*_):
        created = {"creationTimestamp": (world.now - timedelta(hours=1)).isoformat()}
        return [job | {"metadata": job["metadata"] | created} for job in world.jobs.values()]

    monkeypatch.setattr(StoredBatch, "jobs", jobs)
    usage = await batch_usage(None, batch, world.now)

    assert usage.kept_seconds == 1800 + 3600
    assert next(usage_lines(batch, usage, NOW, 80)) == "Goodput: 100% of its jobs' 1h30m went into work that was kept."
