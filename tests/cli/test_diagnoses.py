"""What `status` and `watch` show of a job's diagnosis."""

import pytest

from cli.plugin import NOON, stored
from dispatch_operator.cli.commands import status, watch

SUMMARY = "Rank 0: exit code 1. It began on rank 1."
LOST = {"id": "e", "epoch": 1, "submission": 1, "attempt": 1, "cause": "non-zero-exit", "endedAt": NOON}
DIAGNOSED = LOST | {
    "reason": "diverged",
    "rank": 1,
    "node": "node-2",
    "summary": SUMMARY,
    "detail": f"{SUMMARY} Its error:\nValueError: NaN",
    "evidence": "  step()\nValueError: NaN",
    "hint": "Lower it.",
    "suspects": [{"rank": 1, "node": "node-2", "lastOutputAt": NOON}],
}


def job_with(execution):
    return stored({"phase": "Failed", "executions": [execution]}, {"creationTimestamp": NOON})


def watched_twice(job):
    display = watch._line_display()
    display(job)
    display(job)


@pytest.mark.parametrize("show", [lambda job: status._print_details(job, None), watched_twice])
def test_a_diagnosis_is_shown_with_its_error_once(show, capsys):
    show(job_with(DIAGNOSED))

    lines = [line.strip() for line in capsys.readouterr().out.splitlines() if not line.startswith("Failed ")]

    assert lines[-6].endswith("Execution e ended with non-zero-exit on node-2, in rank 1: diverged")
    assert lines[-5:] == [
        SUMMARY,
        "|   step()",
        "| ValueError: NaN",
        f"Suspect: rank 1 on node-2, which last wrote at {NOON}",
        "Hint: Lower it.",
    ]
    assert sum("NaN" in line for line in lines) == 1


def test_a_loss_without_a_diagnosis_shows_the_end_of_its_output(capsys):
    status._print_details(job_with(LOST | {"detail": "Rank 0: evicted. Its output ended:\nstep 7"}), None)

    assert capsys.readouterr().out.split()[-5:] == ["Its", "output", "ended:", "step", "7"]
