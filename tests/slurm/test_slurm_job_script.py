"""The job script with real processes, under each shell. Small scripts answer for Slurm's commands."""

import os
import signal
import subprocess
from datetime import UTC, datetime

import pytest

from dispatch_adapters.slurm import notes, signals
from dispatch_adapters.slurm.names import AttemptTag
from dispatch_adapters.slurm.queries import Row
from dispatch_adapters.slurm.sbatch import warning
from dispatch_adapters.slurm.sbatch.scripts import submit_script
from dispatch_adapters.slurm.settings import Settings
from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.backends import site_of
from dispatch_operator.core.plan.planner import plan
from dispatch_operator.core.port import JobRef, Request
from harness.waiting import until

WAIT = "touch ready; until [ -e go ]; do sleep 0.05; done"
REFUSAL = "echo Requested operation is presently disabled for job 7 >&2; exit 1"


def planned(folder, **fields):
    settings = {"local": True, "directory": str(folder), "site": {"checkpoints": True}}
    spec = JobSpec.model_validate(fields)
    return spec, Settings(**settings), plan(spec, site_of("hpc", BackendSpec(adapter="slurm", settings=settings), None))


class Run:
    def __init__(self, shell, folder):
        self.shell, self.folder, self.process = shell, folder, None
        self.attempt = folder / "ns" / "uid" / "1-1"

    def start(self, script, warned_with=None, rules=(), limit="2m", option="--signal", checkpoint=None, **programs):
        # This clock is fast, so that the script does not hold back a warning for a command that has just started.
        given = {"date": "echo >>$HERE/ticks; echo $(($(wc -l <$HERE/ticks) * 10))", "scontrol": "", "squeue": "echo 0"}
        given["sbatch"] = 'printf "%s\\n" "$@" >$HERE/arguments'
        for name, text in (given | programs).items():
            (self.folder / name).write_text(f"#!/bin/sh\nHERE={self.folder}\n{text}\n")
            (self.folder / name).chmod(0o755)
        slurm = {"launcher": "none", "options": [f"{option}={warned_with}"] if warned_with else []}
        fields = {"slurm": slurm, "policy": {"rules": list(rules)}, "timeLimit": limit, "workingDir": str(self.folder)}
        spec, settings, made = planned(self.folder, command=["bash", "-c", script], checkpoint=checkpoint, **fields)
        request = Request(JobRef("ns", "job", "uid"), spec, made.resolved, 1, 1, 1_000_000)
        env = {"PATH": f"{self.folder}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n1"}
        env["TMPDIR"] = str(self.folder)
        subprocess.run(["sh", "-c", f'slurm() {{ "$@"; }}\n{submit_script(request, settings)}'], env=env, check=True)
        self.arguments = (self.folder / "arguments").read_text().splitlines()
        for name in "notes/7.0.opened", "7.slurm":
            (self.attempt / name).touch()
        command = [*self.shell, *self.arguments[self.arguments.index("job.sh") :]]
        self.process = subprocess.Popen(command, cwd=self.attempt, env=env)
        return self

    def gets(self, number):
        until((self.folder / "ready").exists, "the command")
        self.process.send_signal(number)
        return self

    def end(self):
        return " ".join(self.noted("end")[:2]).removesuffix(" -")

    def noted(self, kind):
        self.process.wait()
        return tuple((self.attempt / "notes" / f"7.0.{kind}").read_text().split()[4:])


@pytest.fixture(params=[["sh"], ["bash", "--posix"]], ids=["sh", "bash"])
def run(request, tmp_path):
    run = Run(request.param, tmp_path)
    yield run
    (tmp_path / "go").touch()
    run.process.wait()


@pytest.mark.parametrize(
    "name", ["HUP", "INT", "QUIT", "ABRT", "ALRM", "TERM", "USR1", "URG", "CONT", "TSTP", "XCPU", 40]
)
def test_any_warning_reaches_the_script_and_its_exit_is_the_time_limit(run, name):
    assert run.start(f"trap 'exit 0' {name}; {WAIT}", f"B:{name}").gets(signal.SIGWINCH).end() == "time-limit 0"


@pytest.mark.parametrize(
    ("name", "handler", "end"),
    [
        ("USR1", "-", "time-limit 138"),
        ("USR1", "exit 3", "non-zero-exit 3"),
        ("TERM", "exit 3", "time-limit 3"),
        ("TERM", "exit 75", "non-zero-exit 75"),
        ("USR1", 'rm "$DISPATCH_UNFINISHED"; exit 0', "none 0"),
        ("USR1", "scontrol requeue 7; exit 0", "requeued 0"),
    ],
)
def test_what_a_warned_script_does_decides_the_cause(run, name, handler, end):
    rules = [{"causes": ["non-zero-exit"], "exitCodes": [75], "action": "resubmit", "budget": 1}]

    assert run.start(f"trap '{handler}' {name}; {WAIT}", f"B:{name}", rules).gets(signal.SIGWINCH).end() == end


@pytest.mark.parametrize("option", ["--si", "--sig", "--signa"])
def test_a_prefix_of_the_option_asks_for_the_same_warning(run, option):
    run.start(f"trap 'exit 0' \"$DISPATCH_WARNING\"; {WAIT}", "B:USR1@30", option=option)

    assert run.gets(signal.SIGWINCH).end() == "time-limit 0"
    assert run.arguments[run.arguments.index("job.sh") - 1] == "--signal=B:28@30"


def test_a_script_that_was_warned_and_asked_to_be_requeued_gets_the_cause_that_has_a_rule(run):
    rules = [{"causes": ["time-limit"], "action": "resubmit", "budget": 1}]
    run.start(f"trap 'scontrol requeue 7; exit 0' USR1; {WAIT}", "B:USR1", rules)

    assert run.gets(signal.SIGWINCH).end() == "time-limit 0"


@pytest.mark.parametrize("name", ["TERM", "INT", "QUIT"])
def test_a_signal_to_stop_that_is_not_slurms_warning_gives_no_success_and_no_time_limit(run, name):
    assert run.start(f"trap 'exit 0' {name}; {WAIT}", "B:TERM").gets(signal.Signals[f"SIG{name}"]).end() == "unknown"


def test_the_warning_comes_as_long_before_the_operators_limit_as_was_asked(run):
    assert "--signal=RB:28@40" in run.start("true", "R:USR1@10", limit="90s").arguments


@pytest.mark.parametrize(
    ("script", "end"),
    [
        ("scontrol -Q requeuehold 6,7 2>/dev/null", "requeued 0"),
        ("scontrol req JobId=7 2>/dev/null", "requeued 0"),
        ("./scontrol requeue 7", "requeued 0"),
        ("scontrol requeue 7 || exit 4", "non-zero-exit 4"),
        ("scontrol requeue 77 2>/dev/null", "none 0"),
        ("scontrol update JobId=7 Requeue=1 2>/dev/null", "none 0"),
    ],
)
def test_a_refused_requeue_of_the_job_itself_is_no_success(run, script, end):
    assert run.start(f"{script}; exit 0", scontrol=f'[ "$1" = show ] || {{ {REFUSAL}; }}').end() == end


def test_a_requeue_that_only_the_controller_knows_of_is_no_success_even_if_it_is_slow_to_answer(run):
    busy_once = "mkdir $HERE/asked 2>/dev/null && exit 1; echo 1 None"

    assert run.start("true", squeue=busy_once).end() == "requeued"


@pytest.mark.parametrize(
    ("shown", "end"),
    [
        ("TimeLimit=1-00:00:00 EndTime=530 SuspendTime=None", "preempted"),
        ("TimeLimit=01:00:00 EndTime=530 SuspendTime=510", "preempted"),
        ("TimeLimit=UNLIMITED EndTime=Unknown SuspendTime=None", "preempted"),
        ("TimeLimit=00:10:00 EndTime=700 SuspendTime=None", "preempted"),
        ("TimeLimit=00:10:00 EndTime=720 SuspendTime=400", "preempted"),
        ("", "preempted"),
        ("TimeLimit=00:10:00 EndTime=700 SuspendTime=500", "none 0"),
        ("TimeLimit=1-00:00:00 EndTime=86500 SuspendTime=None", "none 0"),
        ("TimeLimit=UNLIMITED EndTime=Unknown SuspendTime=600", "none 0"),
    ],
)
def test_a_preempt_time_means_preempted_only_in_a_grace_time(run, shown, end):
    assert run.start("true", squeue="echo 0 500", scontrol=f"echo StartTime=100 {shown}").end() == end


@pytest.mark.parametrize(
    ("squeue", "cause"),
    [("exit 1", "preempted"), ("exit 0", "preempted"), ("echo 0; exit 1", "preempted"), ("echo 0 N/A", "none")],
)
def test_the_operators_preempt_time_counts_unless_squeue_answered_the_script(run, squeue, cause):
    run.start("true", squeue=squeue, sleep="")
    noted = notes.Notes({(0, kind): notes.Note(None, run.noted(kind)) for kind in ("start", "end")})
    row = Row("7", AttemptTag("uid", 1, 1), "COMPLETED", preempted=True)

    assert signals.as_object(row, noted, datetime.now(UTC)).end.cause == cause


@pytest.mark.parametrize(
    ("values", "read"),
    [
        (["USR1"], (10, 60, False, False)),
        (["b:sigint@5"], (2, 5, True, False)),
        (["BR:34@0"], (34, 0, True, True)),
        (["RBTERM@7"], (15, 7, True, True)),
        (["B:HUP@5", "15@9"], (15, 9, True, False)),
    ],
)
def test_the_option_is_read_as_sbatch_reads_it(values, read):
    assert warning.read(values) == warning.WarningSignal(*read)


@pytest.mark.parametrize("value", ["B:", "USR3", "0", "65", "USR1@-1", "USR1@65536", "USR1@1m", "15;id"])
@pytest.mark.parametrize("option", ["--signal", "--sig"])
def test_a_warning_that_cannot_be_sent_is_refused(tmp_path, option, value):
    *_, refusal = planned(tmp_path, command=["true"], slurm={"options": ["--exclusive", f"{option}={value}"]})

    assert "spec.slurm.options[1]: write --signal=" in refusal.message


@pytest.mark.parametrize(("code", "end"), [(0, "none 0"), (3, "non-zero-exit 3")])
def test_a_rank_stages_for_a_bucket_in_a_private_folder_that_goes_when_it_ends(run, code, end):
    script = 'cd "$DISPATCH_CHECKPOINT_DIR" && touch big && stat -c "%a" "$TMPDIR"/dispatch-7.0.scratch'
    script = f"({script}; printenv DISPATCH_CHECKPOINT_{{URL,PARTS,FRAMEWORK}}) >seen; exit {code}"

    run.start(script, checkpoint={"url": "s3://b/c", "framework": "lightning"})

    assert (run.end(), run.process.returncode) == (end, code)
    assert (run.folder / "seen").read_text().split() == ["700", "s3://b/c/uid", "1", "lightning"]
    assert list(run.folder.glob("dispatch-*")) == []


def test_a_removal_that_hangs_is_given_up_and_changes_no_verdict(run):
    run.start("true", checkpoint={"url": "s3://b"}, rm='[ "$1" = -rf ] && exec sleep 600; exec /bin/rm "$@"')

    assert (run.process.wait(60), run.end()) == (0, "none 0")


@pytest.mark.parametrize(
    ("script", "word"), [("true", "unused"), ("$DISPATCH_HELPERS/dispatch-checkpoint resume", "called")]
)
def test_the_script_notes_whether_the_checkpoint_helper_was_called(run, script, word):
    assert run.start(script, checkpoint={"path": str(run.folder)}).noted("helper") == (word,)
