"""Slurm's replies that the sandbox cannot give: those of accounting, of cgroups and of later releases.

They are modelled on the format strings in the source of 22.05.8 and 26.05.3, not captured from a cluster.
"""

import subprocess
from datetime import UTC, datetime

import pytest

from dispatch_adapters.slurm import notes, queries, signals
from dispatch_adapters.slurm.backend import SlurmBackend
from dispatch_adapters.slurm.names import AttemptTag
from dispatch_adapters.slurm.queries import Row
from dispatch_adapters.slurm.sbatch import refusals
from dispatch_adapters.slurm.settings import Settings
from dispatch_adapters.slurm.shell import Local, Result, Shell
from dispatch_operator.api import sbatch
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import BackendError, JobRef, Recorded, Search

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
FORGOTTEN = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
ENTRY = Recorded(1, 1, None, "7", fingerprint("7"))


@pytest.mark.parametrize(
    ("status", "errors", "result"),
    [
        (1, f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", "temporary"),
        (1, f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", "fatal"),
        (1, f"{FAILED}Unable to contact slurm controller (connect failure)", "temporary"),
        (1, f"{FAILED}MaxJobCount limit reached", "temporary"),
        (124, "sbatch: error: Slurm job queue full, sleeping and retrying", "temporary"),
        (1, f"{FAILED}Socket timed out on send/recv operation", "no-answer"),
        (1, f"{FAILED}Connection timed out reading", "no-answer"),
        (124, "", "no-answer"),
        (0, "", "no-answer"),
        (1, f"{FAILED}Invalid account or account/partition combination specified", "fatal"),
    ],
)
def test_sbatchs_failures_are_told_apart(status, errors, result):
    assert refusals.classify(Result(status, "", errors)) == result


@pytest.mark.parametrize(("text", "code"), [("768", 3), ("3:0", 3), ("9", 137), ("0:9", 137), ("", 0)])
def test_exit_codes_are_read_in_the_old_and_the_new_form(text, code):
    table = f"100 100\n7~ns.job~two\nlines~FAILED~NonZeroExitCode~0~n1~10~20~None~{text}~0:10~\n"

    assert queries.parse(table, "~").rows["ns", "job"]["7"].exit_code == code


@pytest.mark.parametrize("text", ["", "100 100\n7~ns.job~", "100 100\nslurm_load_jobs error"])
def test_a_listing_that_is_not_whole_is_an_error(text):
    with pytest.raises(BackendError, match="cannot be read"):
        queries.parse(text, "~")


def test_host_lists_are_expanded():
    assert sbatch.expand_hostlist("g[08-10,3],r[1-2]n[1],c") == ("g08", "g09", "g10", "g3", "r1n1", "r2n1", "c")


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("OUT_OF_MEMORY", "out-of-memory"),
        ("BOOT_FAIL", "launch-failed"),
        ("DEADLINE", "no-capacity"),
        ("FAILED", "launch-failed"),
        ("SUSPENDED", None),
        ("A_STATE_OF_A_LATER_RELEASE", None),
    ],
)
def test_states_of_a_job_without_notes(state, cause):
    target = signals.as_object(Row("7", AttemptTag("uid", 1, 1), state), notes.Notes(), datetime.now(UTC))

    assert (target.end and target.end.cause, target.alive) == (cause, cause is None)


@pytest.mark.parametrize(
    ("log", "printed"),
    [
        ("srun: error: n2: task 1: Out Of Memory", "out-of-memory - 1 n2"),
        ("error: Detected 1 oom-kill event(s) in StepId=7.0.", "out-of-memory -"),
        ("srun: error: n1: task 0: Exited with exit code 1\nerror: Detected 1 oom_kill event in", "out-of-memory -"),
        (
            "[2026-01-01] error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE to SIGNAL Terminated ***",
            "unknown",
        ),
        ("srun: error: n2: task 1: Segmentation fault\nsrun: error: n1: task 0: Killed", "non-zero-exit - 1 n2"),
    ],
)
def test_slurms_messages_give_the_cause(tmp_path, log, printed):
    (tmp_path / "7.0.slurm").write_text(f"{log}\n")

    done = subprocess.run(
        ["sh", "-c", notes.in_folder(str(tmp_path), "id=7; cause_from_log 0")], capture_output=True, text=True
    )

    assert done.stdout.strip() == printed


async def find(folder, **programs):
    for name, script in ({"squeue": "", "scontrol": FORGOTTEN} | programs).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    settings = Settings(local=True, directory=str(folder), programs=str(folder))
    backend = SlurmBackend(settings, Shell(settings, Local()), lambda key: None, api=None)
    return await backend.find(JobRef("ns", "job", "uid"), Search(recorded=[ENTRY]))


async def test_accounting_says_how_a_forgotten_job_ended(tmp_path):
    found = await find(tmp_path, sacct="echo '7|TIMEOUT|0:0|100|200|n[1-2]|ns.job'")

    assert [(one.end.cause, one.nodes) for one in found.objects] == [("time-limit", ("n1", "n2"))]


async def test_an_older_job_with_the_same_id_is_not_taken_for_ours(tmp_path):
    assert list((await find(tmp_path, sacct="echo '7|COMPLETED|0:0|100|200|n1|other'")).gone) == [ENTRY]


@pytest.mark.parametrize("program", ["squeue", "scontrol", "sacct"])
async def test_a_command_that_fails_proves_nothing(tmp_path, program):
    with pytest.raises(BackendError, match="Connection refused"):
        await find(tmp_path, **{program: "echo Connection refused >&2; exit 1"})


async def test_empty_replies_prove_nothing(tmp_path):
    found = await find(tmp_path, scontrol="")

    assert (list(found.objects), list(found.gone)) == ([], [])


async def test_a_reply_that_is_cut_short_is_an_error():
    with pytest.raises(BackendError, match="cut short"):
        await Shell(Settings(local=True, directory="/jobs"), Local()).run("echo half; kill -9 $$")


async def test_local_jobs_do_not_inherit_the_operators_environment(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")

    assert await Shell(Settings(local=True, directory="/jobs"), Local()).output("echo", 'echo "[$TOKEN]"') == "[]\n"


def listing(now, state, used, previous=None, *, ended="None", preempted="None", restarts=0):
    """Job 7, which started at 1000."""
    row = f"7~ns.job~dispatch:uid:1:1~{state}~None~{restarts}~n1~1000~{ended}~{preempted}~0~{used}~"
    return queries.parse(f"{now} {now}\n{row}", "~", previous)


def seen(listed, **noted):
    entries = {(0, kind): notes.Note(None, tuple(words.split())) for kind, words in ({"opened": ""} | noted).items()}
    return signals.as_object(listed.rows["ns", "job"]["7"], notes.Notes(entries), listed.at)


@pytest.mark.parametrize(
    ("now", "state", "used", "suspended", "seconds"),
    [
        (1100, "RUNNING", "1:40", False, 0),
        (1101, "RUNNING", "1:40", False, 0),
        (1100, "RUNNING", "0:04", False, 96),
        (101_000, "RUNNING", "1-01:00:00", False, 10_000),
        (1100, "RUNNING", "INVALID", False, 0),
        (1100, "SUSPENDED", "0:04", True, 96),
        (1100, "STOPPED", "1:40", True, 0),
        # It was cancelled while suspended, which must not look like a time limit.
        (1100, "COMPLETING", "0:04", False, 96),
    ],
)
def test_suspended_time_is_what_slurm_does_not_count_as_used(now, state, used, suspended, seconds):
    target = seen(listing(now, state, used))

    assert (target.suspended, target.suspended_for.total_seconds()) == (suspended, seconds)


def test_a_running_jobs_row_and_deadline_stay_the_same_from_one_listing_to_the_next():
    first = listing(1100, "RUNNING", "0:40")
    second = listing(1116, "RUNNING", "0:55", first)

    assert (second.rows, seen(second)) == (first.rows, seen(first))


def test_time_for_which_it_was_seen_stopped_is_left_out_of_that_run_only():
    stopped = listing(1130, "STOPPED", "2:10", listing(1100, "STOPPED", "1:40"))

    assert seen(listing(1145, "RUNNING", "2:25", stopped)).suspended_for.total_seconds() == 45
    assert not seen(listing(1145, "RUNNING", "2:25", stopped, restarts=1)).suspended_for


@pytest.mark.parametrize(
    ("state", "used", "end", "cause"),
    [
        ("COMPLETED", "1:40", "none 0 - - checks-grace", "none"),
        ("FAILED", "0:40", "preempted - - - checks-grace", "preempted"),
        ("PREEMPTED", "0:40", "none 0 - - checks-grace", "preempted"),
        # The notes of release be31a3e, whose job script missed a grace time if only the command's own steps got TERM.
        ("COMPLETED", "1:40", "none 0", "preempted"),
        ("COMPLETED", "0:40", "none 0", "none"),
        ("FAILED", "0:40", "non-zero-exit 3", "non-zero-exit"),
        ("FAILED", "0:40", "preempted", "preempted"),
    ],
)
def test_a_preempt_time_that_a_suspension_left_behind_is_no_preemption(state, used, end, cause):
    listed = listing(1200, state, used, ended=1100, preempted=1020)

    assert seen(listed, start="n1", end=end).end.cause == cause


def test_a_run_that_an_earlier_release_noted_as_a_success_and_slurm_requeued_is_no_success():
    target = seen(listing(1200, "PENDING", "0:00", restarts=1), start="n1", end="none 0")

    assert ([end.cause for end in target.reruns], target.end) == (["requeued"], None)


async def test_a_login_profile_cannot_ask_for_a_warning_that_the_job_script_does_not_know_of():
    class WithProfile(Local):
        async def exchange(self, script):
            return await super().exchange(b"export SBATCH_SIGNAL=USR1 SBATCH_ACCOUNT=lab\n" + script)

    shell = Shell(Settings(local=True, directory="/jobs"), WithProfile())

    assert await shell.output("listing", "env | grep ^SBATCH_") == "SBATCH_ACCOUNT=lab\n"


def test_a_run_that_slurm_requeued_before_we_saw_it_keeps_its_start():
    began = datetime(2030, 1, 1, tzinfo=UTC)
    noted = notes.Notes({(0, "start"): notes.Note(began, ("n1",)), (0, "opened"): notes.Note(None, ())})
    listed = listing(1200, "PENDING", "0:00", restarts=1)

    target = signals.as_object(listed.rows["ns", "job"]["7"], noted, listed.at)

    assert [end.started_at for end in target.reruns] == [began]
