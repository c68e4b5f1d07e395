"""What the task script says of each task's result, as the operator reads it."""

# ruff: noqa: F811

import json
import signal

from dispatch_operator.api.names import short_hash
from dispatch_operator.core import results
from dispatch_operator.core.batch import task_results
from dispatch_operator.core.diagnosis.tasks import last_runs
from dispatch_operator.core.job.output import reports
from dispatch_operator.core.port import TAIL_BYTES, JobRef, Tail
from harness.text import AWKWARD
from runner.test_task_script import degree, group  # noqa: F401

JOB = JobRef("space", "job", "uid")
ENV = {"DISPATCH_ATTEMPT": f"{short_hash(JOB.uid)}-1-1"}
INDEX = """printf '{"task": %d, "pad": "%0*d"}' $DISPATCH_TASK_INDEX "${PAD:-1}" 0 >"$DISPATCH_RESULT\""""


def outcome(entry):
    try:
        return entry.result()
    except results.BadResultError as problem:
        return str(problem)


def sized(size):
    return b'{"a": "' + b"x" * (size - 9) + b'"}'


def test_a_result_arrives_whole_however_it_was_saved_or_has_its_problem_named(group, degree):
    value = {"text": [text for text in AWKWARD if len(text) < 100], "end": " ;"}
    plain = json.dumps(value, ensure_ascii=False, indent=1)
    cases = [
        (plain.encode(), value),
        (plain.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n", value),
        (sized(2048) + b"\n", json.loads(sized(2048))),
        (b"\n", None),
        (sized(2049), "larger than the limit of 2 KiB"),
        (sized(3_000_000), "at 3,000,000 bytes"),
        (plain.encode("utf-16"), "not UTF-8"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b'{"a": "two\nlines"}', "not JSON"),
        (b"{}\n{}\n", "not JSON (Extra data"),
        (b"[1]", "not a JSON object"),
    ]
    for index, (content, _) in enumerate(cases):
        (group.folder / str(index)).write_bytes(content)

    group.start(['cp $DISPATCH_TASK_INDEX "$DISPATCH_RESULT"'] * len(cases), env=ENV, **degree)
    group.process.stdout.reconfigure(newline="\n")
    report = group.finish()

    assert reports.word(report) == "S" * len(cases)
    entries = task_results.written(JOB, group.output)
    for index, (_, expected) in enumerate(cases):
        found = outcome(entries[index])
        assert expected in found if isinstance(expected, str) else found == expected


def test_the_report_has_the_results_that_fit_and_stays_within_a_termination_message(group, degree):
    report = group.start([INDEX] * 100, env=ENV | {"PAD": "100"}, **degree).finish()

    assert reports.word(report) == "S" * 100
    assert 3900 < len(report.encode()) <= 4096
    in_log = task_results.written(JOB, group.output)
    assert [entry.result()["task"] for entry in in_log.values()] == list(range(100))
    assert task_results.written(JOB, report).items() <= in_log.items()


def test_a_task_has_the_time_and_the_result_of_its_last_try(group):
    tasks = [f"[ -e tried ] || {{ : >tried; {INDEX}; exit 1; }}; sleep 0.3", 'rm -r "${DISPATCH_RESULT%/*}"', INDEX]

    group.start(tasks, env=ENV, taskRetries=1).finish()

    entries = task_results.written(JOB, group.output)
    assert [entry.result() for entry in entries.values()] == [None, None, {"task": 2, "pad": "0"}]
    assert entries[0].centiseconds >= 29


def test_a_file_that_a_task_links_to_is_its_result_and_is_left_as_it_is(group):
    (group.folder / "tmp").mkdir()
    (group.folder / "own").mkdir()
    (group.folder / "own/0").write_text("{}")
    (group.folder / "own/1").write_bytes(sized(9000))
    link = 'ln -s "$PWD/$DISPATCH_TASK_INDEX" "$DISPATCH_RESULT" && [ -e tried ] || { : >tried; exit 1; }'
    task = {"command": ["sh", "-c", link], "workingDir": "own"}

    report = group.start([task, task], env=ENV | {"TMPDIR": "tmp"}, taskRetries=1).finish()

    assert reports.word(report) == "SS"
    assert task_results.written(JOB, report)[0].result() == {}
    assert [(group.folder / "own" / name).stat().st_size for name in "01"] == [2, 9000]


def test_an_interrupted_task_has_no_result_and_no_folder_is_left(group):
    (temporary := group.folder / "tmp").mkdir()
    group.start([INDEX, f"{INDEX}; echo waiting; sleep 100"], env=ENV | {"TMPDIR": str(temporary)}).sees("waiting")

    group.process.send_signal(signal.SIGTERM)

    assert list(task_results.written(JOB, group.finish(143))) == [0]
    assert list(temporary.iterdir()) == []


def test_after_a_long_log_its_end_has_every_result_and_still_shows_the_errors(group, degree):
    tasks = [f"{INDEX}; echo broken; exit 1", INDEX, "yes $(seq 300) | head -n 1100"]

    group.start(tasks, env=ENV, **degree).finish()

    end = group.output[-TAIL_BYTES:]
    assert {task: entry.letter for task, entry in task_results.written(JOB, end).items()} == dict(enumerate("FSS"))
    failed = last_runs(Tail(0, end), labelled=degree["parallelDegree"] > 1)[0]
    assert failed.tail(0).text.strip() == "broken"


def test_results_past_the_jobs_share_are_reported(group):
    sweep = {"command": ["sh", "-c", INDEX], "count": task_results.BATCH_BYTES // 100}

    group.start(sweep=sweep, env=ENV | {"PAD": "120"}, own=range(3)).finish()

    found = [outcome(entry) for entry in task_results.written(JOB, group.output).values()]
    assert [type(one) for one in found] == [dict, dict, str]
    assert "past what its job may keep" in found[2]
