"""What programs print between their error and their exit, and errors that are not Python's."""

import subprocess
import sys

import pytest

from diagnosis.outputs import DURING, END, OOM, PEER_GONE, find, footer, steps, timed, traceback
from dispatch_operator.core.diagnosis.errors import find_error

DIVERGED = {"reason": "diverged", "contains": "loss is NaN"}
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
RULE = "-" * 74 + "\n"


def lines(pattern, count):
    return "".join(pattern.format(number) + "\n" for number in range(count))


@pytest.mark.parametrize(
    "ending",
    [
        "Cleaning up\nSending the logs\nDone\nThe job ended at noon\n",
        "ERROR: training ended with exit code 1\n",
        lines("removed 'scratch/{}'", 15),
        lines("wandb:   train/metric{} 0.1", 220),
        lines("COMET INFO:     metric{} : 0.1", 40),
        lines("n1:7:9 [0] NCCL INFO group.cc:{} -> 1", 80),
        f"{RULE}mpirun detected that one or more exited\n  Process name: [[1,1],0]\n  Exit code:    1\n{RULE}",
    ],
    ids=lambda ending: ending[:12],
)
def test_what_a_job_prints_on_its_way_out_does_not_hide_its_error(ending):
    assert find(steps(5) + traceback(OOM) + ending).reason == "gpu-out-of-memory"
    assert find(steps(5) + "CUDA out of memory\n" + ending).reason == "gpu-out-of-memory"
    assert find(steps(5) + "loss is NaN\n" + ending, DIVERGED).reason == "diverged"


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory\n" + steps(5),
        "CUDA out of memory\n" + lines("uploading shard {}", 30),
        "CUDA out of memory\nerror: no such data set\n",
        "CUDA out of memory, retrying\nmodel built\ndata loaded\nbye\n",
        "No module named 'apex'\nmodel built\ndata loaded\nbye\n",
    ],
)
def test_a_plain_line_gives_no_reason_if_the_job_went_on(text):
    assert find(text).reason is None


def test_a_signature_that_training_went_on_after_does_not_hide_a_known_error():
    assert find("loss is NaN\n" + steps(6) + traceback(ECC), DIVERGED).reason == "gpu-fault"
    assert find("loss is NaN\n" + steps(6) + traceback(PEER_GONE), DIVERGED).role == "victim"


@pytest.mark.parametrize("line", ["fp16: overflow", "[rank0]: gave up", 'File "a" is bad', "*" * 30 + " NaN", "NaN "])
def test_a_signature_matches_a_line_as_it_was_written(line):
    for text in (f"{line}\n", f"{line}\n{traceback('ValueError: no')}"):
        found = find(text, {"reason": "mine", "contains": line})
        assert (found.reason, found.error) == ("mine", line.strip())


def test_python_m_prints_its_buffered_output_after_the_traceback(tmp_path):
    (tmp_path / "job.py").write_text(f"for n in range(300): print('step', n)\nraise RuntimeError({OOM!r})")
    command = [sys.executable, "-E", "-m", "job"]
    ran = subprocess.run(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert find(ran.stdout).reason == "gpu-out-of-memory"
    assert find(ran.stdout + steps(500)).reason is None


@pytest.mark.parametrize(
    ("error", "frame", "reason"),
    [
        ("panic: write out: no space left on device", "main.(*Sink).put{0}(0x1)\n\t/src/a.go:{0}", "disk-full"),
        (
            "ERROR: ArgumentError: Package A not found in current path.",
            " [{0}] f(x)\n   @ Main a:{0}",
            "missing-module",
        ),
        ("Fortran runtime error: End of file", "#{}  0x7f in ???", None),
        ("F0101 00:00:00.0 7 a.h:8] JAX distributed service detected fatal errors", "    @   0x7f{} f()", "peer-lost"),
        ("Caused by: java.lang.ClassNotFoundException: a.B", "\tat a.C.f(C.java:{})", "missing-module"),
        ("[n1:7] Signal: Segmentation fault (11)", "[n1:7] [{:2}] /lib/libc.so.6(+0x1)", None),
    ],
)
def test_the_frames_of_other_languages_are_not_output(error, frame, reason):
    found = find(f"{steps(3)}{error}\n{lines(frame, 30)}")
    assert (found.error, found.reason) == (error, reason)


@pytest.mark.parametrize(
    ("report", "said"),
    [
        ("mpirun noticed that process rank 1 with PID 7 on node n1 exited on signal 9 (Killed).", "SIGKILL"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=1.0.", "oom_kill"),
    ],
)
def test_a_process_that_was_killed_did_not_fail_of_what_it_had_logged(report, said):
    found = find(f"No module named 'apex'\n{report}\n")
    assert (found.role, found.reason) == ("own", None)
    assert said in found.error


def test_a_parent_that_only_reports_a_failure_gives_way_to_its_child():
    vllm = traceback("RuntimeError: Engine core initialization failed. See root cause above.")
    horovod = traceback("RuntimeError: a process exited", path="/site-packages/horovod/runner/gloo_run.py")
    assert find(traceback(OOM, prefix="ERROR 01-01 00:00:00 [core.py:9] ") + vllm).reason == "gpu-out-of-memory"
    assert find(traceback(OOM, prefix="[1]<stderr>:") + horovod).reason == "gpu-out-of-memory"


def test_a_thread_that_fails_during_the_exit_changes_nothing():
    thread = "Exception in thread T:\n" + traceback("BrokenPipeError: x", caught=True, path="/lib/threading.py")
    assert find(traceback(OOM) + thread).reason == "gpu-out-of-memory"
    assert find(traceback(PEER_GONE) + thread).role == "victim"
    assert find(thread).error == "BrokenPipeError: x"


def test_a_victim_that_cannot_save_its_work_is_still_a_victim():
    lost = traceback(PEER_GONE, caught=True) + DURING
    assert find(lost + traceback("OSError: [Errno 28] No space left on device")).role == "victim"
    assert find(lost + traceback(ECC)).reason == "gpu-fault"


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: Connection closed by peer",
        "RuntimeError: Socket Timeout",
        "RuntimeError: Application timeout caused pair closure",
        "DistNetworkError: failed to recv, got 0 bytes",
        "DistBackendError: NCCL error\nLast error:\nCall to recv from 10.0.0.2<4> failed : Connection reset by peer",
    ],
)
def test_other_words_for_a_lost_peer(error):
    assert find(traceback(error, path="/site-packages/torch/distributed/utils.py")).role == "victim"


def test_an_unknown_error_of_nccl_shows_its_last_error():
    assert (
        "Duplicate GPU" in find(traceback("DistBackendError: NCCL error\nusage\nLast error:\nDuplicate GPU")).evidence
    )


def test_a_log_in_json_has_its_traceback_in_one_line():
    assert find(f'{{"error": "Traceback (most recent call last):\\n  File a\\n{OOM}"}}\n').reason == "gpu-out-of-memory"


@pytest.mark.parametrize("prefix", ["", "[rank1]: "])
def test_an_error_that_the_runtime_logged_ahead_of_earlier_output_was_not_survived(prefix):
    def reason(seconds_later, **how):
        tail = timed((9, traceback(OOM, **how)), (9 - seconds_later, steps(300)), (1, footer()))
        return find_error(tail, [], END).reason

    assert reason(0.05, prefix=prefix) == "gpu-out-of-memory"
    assert reason(5, prefix=prefix) is reason(0.05, caught=True) is None
