import pytest

from diagnosis.outputs import recorded
from dispatch_operator.core.diagnosis.stacks import find_stack
from dispatch_operator.core.port import Tail

LIB = "/usr/lib/python3.12/site-packages"
MAIN = [("/app/train.py", 20, "main"), ("/app/train.py", 24, "<module>")]
STUCK = [("/app/train.py", 3, "load_batch"), *MAIN]
WAITING = [(f"{LIB}/torch/distributed/distributed_c10d.py", 9, "all_reduce"), ("/app/train.py", 21, "main"), MAIN[1]]


def dump(frames, header="Current thread"):
    lines = [f'  File "{path}", line {line} in {function}\n' for path, line, function in frames]
    return "".join([f"{header} 0x00007f01 (most recent call first):\n", *lines])


def alternating(*dumps):
    return "".join(line for lines in zip(*(each.splitlines(True) for each in dumps), strict=True) for line in lines)


def read(text):
    stack = find_stack(Tail(0, text))
    return stack and (stack.place, stack.waits)


@pytest.mark.parametrize("job", ["stalled", "stalled-with-hang-timeout"])
def test_real_dumps_tell_the_stalled_rank_from_the_one_that_waits(job):
    assert read(recorded(f"{job}.1")) == ("load_batch (train.py:10)", False)
    assert read(recorded(f"{job}.0")) == ("main (train.py:21)", True)


def test_the_evidence_has_the_innermost_frames_and_the_jobs_own():
    stack = find_stack(Tail(0, recorded("loader-stalled.0")))
    assert "selectors.py" in stack.evidence.splitlines()[0]
    assert stack.evidence.splitlines()[-1] == 'File "/workspace/train.py", line 10, in load_batch'
    assert not stack.waits


def test_a_traceback_is_no_dump():
    assert read(recorded("oom.0")) is read(recorded("stopped.0")) is None


def test_the_main_thread_counts_whichever_took_the_signal():
    helper = dump([("/app/metrics.py", 5, "upload"), ("/usr/lib/python3.12/threading.py", 9, "_bootstrap")])
    assert read(helper + "\n" + dump(WAITING, "Thread")) == ("main (train.py:21)", True)


def test_launchers_and_a_workers_children_are_left_out():
    for frame in (
        (f"{LIB}/torch/distributed/run.py", 9, "run"),
        (f"{LIB}/torch/utils/data/_utils/worker.py", 9, "_worker_loop"),
        ("/usr/lib/python3.12/multiprocessing/popen_fork.py", 9, "_launch"),
        ("/usr/lib/python3.12/subprocess.py", 9, "wait"),
    ):
        assert read(dump([frame, *MAIN]) + dump(WAITING)) == ("main (train.py:21)", True)


def test_dumps_whose_lines_alternate_are_still_read():
    assert read(alternating(dump(WAITING), dump(WAITING))) == ("main (train.py:21)", True)
    assert read(alternating(dump(WAITING), dump(STUCK))) == ("load_batch (train.py:3)", False)


def test_dumps_that_tore_each_other_up_accuse_nobody():
    torn = dump(WAITING).replace('distributed_c10d.py", line 9', 'distributed_c10d.py", line   File "9')
    assert read(torn + dump(WAITING)) is None


def test_the_stack_of_another_thread_alone_says_nothing():
    threading = [("/usr/lib/python3.12/threading.py", 9, name) for name in ("_bootstrap_inner", "_bootstrap")]
    assert (
        read(dump([("/app/metrics.py", 5, "upload"), *threading]).replace("Current thread 0x00007f01", "Stack")) is None
    )


def test_a_workers_stack_is_read_wherever_it_lands_in_that_of_its_launcher():
    frames = [(f"{LIB}/torch/distributed/launcher/api.py", 9, "launch"), (f"{LIB}/torch/distributed/run.py", 9, "run")]
    launcher, worker = (
        "Stack (most recent call first):\n" + dump(each).partition("\n")[2]
        for each in ([*frames, ("/usr/bin/torchrun", 8, "<module>")], STUCK)
    )
    for cut in range(len(launcher) + 1):
        assert read(launcher[:cut] + worker + launcher[cut:]) == ("load_batch (train.py:3)", False), launcher[:cut]
