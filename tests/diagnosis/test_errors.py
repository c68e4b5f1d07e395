"""Texts that could not be staged are worded as in the libraries' sources and in public bug reports."""

import random
from datetime import timedelta

import pytest

from diagnosis.outputs import (
    BECAUSE,
    DURING,
    END,
    LOGS,
    OOM,
    PEER_GONE,
    STOP,
    find,
    footer,
    recorded,
    steps,
    timed,
    traceback,
)
from dispatch_operator.api.policy import Signature
from dispatch_operator.core.diagnosis.errors import Finding, find_error
from dispatch_operator.core.diagnosis.signatures import HINTS, TABLE
from dispatch_operator.core.diagnosis.stacks import find_stack
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import Tail

ADVICE = """
CUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace below might be incorrect.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."""
NCCL = "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1970, {}\nLast error:\n{}"
REMOTE = "remote process exited or there was a network error"
IB = "NET/IB: Got completion from peer 10.0.0.2<5486> with status=12 opcode=0 len=0 vendor err 129 (Recv)"
TIMEOUT = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE) ran for 600 ms"
ABORT = """terminate called after throwing an instance of 'c10::DistBackendError'
  what():  [PG ID 0 Rank 0] Process group watchdog thread terminated with exception: {}
Exception raised from checkTimeout at ProcessGroupNCCL.cpp:618 (most recent call first):
frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96 (0x7f0 in libc10.so)
"""
DIVERGED = {"reason": "diverged", "contains": "loss is NaN", "hint": "Lower the learning rate."}


def verdict(text, *signatures, **options):
    found = find(text, *signatures, **options)
    return found.role, found.reason


@pytest.mark.parametrize(
    ("error", "role", "reason"),
    [
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered" + ADVICE, "own", "gpu-fault"),
        ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.", "own", "gpu-out-of-memory"),
        (NCCL.format("unhandled cuda error", "Cuda failure 2 'out of memory'"), "own", "gpu-out-of-memory"),
        (NCCL.format(REMOTE, IB), "either-end", "network"),
        (NCCL.format(REMOTE, "socketProgress: Connection closed by remote peer n1<5>"), "victim", "peer-lost"),
        (NCCL.format("system error", "Error while creating shared memory segment /dev/shm/n"), "own", "shared-memory"),
        ("RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)", "own", "shared-memory"),
        ("OSError: [Errno 28] No space left on device: '/dev/shm/cache'", "own", "shared-memory"),
        ("OSError: [Errno 28] No space left on device: '/data/cache'", "own", "disk-full"),
        ("OSError: [Errno 122] Disk quota exceeded", "own", "disk-full"),
        ("_pickle.UnpicklingError: pickle data was truncated", "own", "corrupt-checkpoint"),
        ("torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError", "victim", "rendezvous"),
    ],
)
def test_a_known_error_gives_its_reason_and_hint(error, role, reason):
    for prefix in ("", "[rank0]: ", "[default0]:[rank0]: "):
        found = find(steps(3) + traceback(error, prefix=prefix) + footer())
        assert (found.role, found.reason, found.hint) == (role, reason, HINTS[reason])


def test_no_text_of_the_table_is_hidden_by_an_earlier_one():
    for reason, role, texts in TABLE:
        for text in texts:
            assert verdict(traceback(f"RuntimeError: {text}1")) == (role, reason), text


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: CUDA error: device-side assert triggered" + ADVICE,
        "RuntimeError: CUDA error: an illegal memory access was encountered" + ADVICE,
        "RuntimeError: CUDA error: no kernel image is available for execution on the device" + ADVICE,
        "RuntimeError: CUDA error: misaligned address" + ADVICE,
        "RuntimeError: CUDA error: no CUDA-capable device is detected",
        "RuntimeError: [enforce fail at alloc_cpu.cpp:117] DefaultCPUAllocator: can't allocate memory: you tried to",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 800 bytes.",
        "ResourceExhaustedError: OOM when allocating tensor with shape[9] on /job:localhost/device:CPU:0",
        "MemoryError",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Segmentation fault.",
        "OSError: Read error on shard 3",
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "TimeoutError: Timed out waiting for the download",
        "ImportError: cannot import name 'Trainer' from 'trainer'",
        "EOFError: Ran out of input",
        "_pickle.UnpicklingError: Weights only load failed.",
        "app.Diverged: at step 3",
    ],
)
def test_an_error_that_proves_nothing_is_the_ranks_own_and_has_no_reason(error):
    found = find(traceback(error) + footer())
    assert (found.role, found.reason, found.error) == ("own", None, error.splitlines()[0])
    assert "CUDA_LAUNCH_BLOCKING" not in found.evidence


def test_tensorflow_names_its_error_far_below_the_exception():
    frames = '    File "/app/model.py", line 3, in call\n      x = dense(x)\n' * 30
    error = f"errors_impl.ResourceExhaustedError: Graph execution error:\n\nDetected at node 'a'\n{frames}Node: 'a'\n"
    found = find(traceback(error + "OOM when allocating tensor with shape[9] on /job:localhost/device:GPU:0"))
    assert found.reason == "gpu-out-of-memory"
    assert found.error.startswith("OOM when allocating")


def test_an_abort_by_nccls_watchdog_is_judged_by_what_it_saw():
    aborted = footer().replace("exitcode: 1", "exitcode: -6").replace(": 1 (pid", ": -6 (pid")
    assert verdict(ABORT.format(TIMEOUT) + aborted) == ("victim", "peer-lost")
    assert verdict(ABORT.format("CUDA error: uncorrectable ECC error encountered") + aborted) == ("own", "gpu-fault")
    assert verdict(ABORT.format("CUDA error: an illegal memory access was encountered") + aborted) == ("own", None)
    assert verdict(f"n1:7:9 [0] net_ib.cc:1 NCCL WARN {IB}\n" + ABORT.format(TIMEOUT)) == ("either-end", "network")
    assert verdict(f"[rank0]:[E101 00:00:00.0 ProcessGroupNCCL.cpp:616] {TIMEOUT}\n" + aborted)[0] == "victim"
    assert find(steps(3) + aborted).error == "A worker died of signal 6 (SIGABRT)"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("/usr/bin/python: No module named trainer", "missing-module"),
        ("sim: error while loading shared libraries: libmpi.so.40: cannot open shared object file", "missing-module"),
        ("cp: error writing 'out/a': No space left on device", "disk-full"),
        ("panic: runtime error: index out of range [3]", None),
        ("sh: 1: trian: not found", None),
        ("train.py: error: unrecognized arguments: --lr", None),
        ("thread 'main' panicked at src/main.rs:2:5:", None),
    ],
)
def test_an_error_needs_no_traceback(text, reason):
    found = find(f"{steps(3)}{text}\nbye\n")
    assert (found.role, found.reason, found.error) == ("own", reason, text)


def test_output_with_no_error_gives_its_last_lines():
    assert find("a\nb\n\n") == Finding("b", "a\nb")
    assert find("") == Finding()
    assert find(footer()) == Finding("A worker exited with code 1", "A worker exited with code 1", buried=True)


@pytest.mark.parametrize(
    "report",
    [
        "[2025-01-01 00:00:00,885] [ERROR] [launch.py:434:sigkill_handler] ['python'] exits with return code = -9",
        "[rank: 1] Child process with PID 7 terminated with code -9. Forcefully terminating all other processes",
    ],
)
def test_other_launchers_report_a_killed_worker_too(report):
    assert "SIGKILL" in find(traceback(PEER_GONE) + report).error
    assert verdict(traceback(OOM) + report.replace("-9", "1")) == ("own", "gpu-out-of-memory")


def test_a_worker_that_torchrun_had_to_kill_is_not_the_error():
    text = recorded("killed.0").replace("-9", "1").replace("-15", "-9").replace("rank      : 1", "rank      : 0")
    assert verdict(text) == ("victim", "peer-lost")


@pytest.mark.parametrize("prefixes", [("[rank0]: ", "[rank1]: "), ("", "")])
def test_among_local_workers_an_own_error_beats_a_victims(prefixes):
    own, victim = traceback("ValueError: bad label", prefix=prefixes[0]), traceback(PEER_GONE, prefix=prefixes[1])
    mixed = "".join(a + b for a, b in zip(own.splitlines(True), victim.splitlines(True), strict=True))
    for text in (own + victim, victim + own, mixed):
        assert find(text + footer()).error == "ValueError: bad label"


def test_a_traceback_may_begin_on_the_line_of_a_progress_bar():
    for prefix in ("", "[rank0]: "):
        assert verdict("\r 10%|█ | 1/10\r 20%|██ | 2/10" + traceback(OOM, prefix=prefix))[1] == "gpu-out-of-memory"


def test_a_quoted_source_line_matches_nothing():
    source = 'check(x, "CUDA out of memory", "loss is NaN")'
    assert verdict(traceback("NameError: x", source=source), DIVERGED) == ("own", None)
    assert verdict(f"+ python -c '{source}'\n", DIVERGED) == (None, None)


def test_a_failed_command_is_judged_by_its_output_and_not_by_its_words():
    failed = traceback("subprocess.CalledProcessError: Command 'grep CUDA out of memory' returned non-zero exit status")
    assert verdict(failed) == ("own", None)
    assert verdict("cp: error writing 'a': No space left on device\n" + failed) == ("own", "disk-full")


def test_a_chain_is_explained_by_its_cause_but_not_by_what_a_fallback_had_caught():
    missing = traceback("ModuleNotFoundError: No module named 'apex'", caught=True)
    assert verdict(missing + BECAUSE + traceback("RuntimeError: no optimiser"))[1] == "missing-module"
    assert verdict(missing + DURING + traceback("OSError: no", source="raise OSError('no')"))[1] == "missing-module"
    assert verdict(missing + DURING + traceback("TypeError: no such argument")) == ("own", None)


def test_a_failed_cleanup_does_not_change_whose_fault_it_was():
    own, victim = traceback("ValueError: bad label", caught=True), traceback(PEER_GONE, caught=True)
    assert find(own + DURING + traceback(PEER_GONE)).error == "ValueError: bad label"
    assert verdict(victim + DURING + traceback("AttributeError: writer")) == ("victim", "peer-lost")


def test_what_follows_the_real_error_does_not_replace_it():
    agent = "/lib/python3.12/site-packages/torch/distributed/elastic/agent/server/api.py"
    for noise in (
        "Exception ignored in: <function Writer.__del__>\n" + traceback("AttributeError: file", caught=True),
        "[rank0]:[W101 00:00:00.0 ProcessGroupNCCL.cpp:1] Warning: destroy_process_group() was not called\n",
        traceback("RendezvousConnectionError: The connection to the C10d store has failed.", path=agent),
        traceback("subprocess.CalledProcessError: Command 'train' returned non-zero exit status 1."),
        "wandb: Synced 5 files\n" * 40,
        STOP + traceback("KeyboardInterrupt"),
    ):
        found = find(traceback("ValueError: bad label") + noise)
        assert (found.error, found.stopped) == ("ValueError: bad label", False), noise


def test_an_agent_that_loses_the_store_in_mid_run_is_a_victim():
    store = "/site-packages/torch/distributed/elastic/rendezvous/c10d_rendezvous_backend.py"
    cause = traceback("RuntimeError: Broken pipe", caught=True, path=store)
    raised = traceback("RendezvousConnectionError: failed", path="/site-packages/torch/distributed/run.py")
    assert verdict(cause + BECAUSE + raised) == ("victim", "peer-lost")


def test_a_long_message_is_not_taken_for_a_job_that_went_on():
    message = "\n".join(f"{letter * 3} is missing" for letter in "abcdfghijklmnopqrstuvwxyz")
    assert find(traceback(f"ValueError: bad settings\n{message}")).error == "ValueError: bad settings"


@pytest.mark.parametrize(
    "logged", ["CUDA out of memory, so the batch is skipped\n", traceback(OOM, caught=True), traceback(OOM)]
)
def test_an_error_that_the_job_survived_is_not_its_reason(logged):
    assert verdict(logged + steps(15)) == (None, None)
    assert verdict(logged + "\r 10%|█ | 1/10" * 30) == (None, None)
    assert verdict(logged + traceback("ValueError: bad label")) == ("own", None)
    assert verdict(logged + traceback(PEER_GONE, prefix="[rank0]: ") + footer()) == ("victim", "peer-lost")
    assert find_error(timed((600, logged), (0, "bye\n")), [], END).reason is None
    assert find_error(timed((5, logged), (0, "bye\n")), [], END).reason == "gpu-out-of-memory"


@pytest.mark.parametrize("prefix", ["[rank0]:", "I0101 00:00:00.0 7 train.py:9] ", "   "])
def test_progress_counts_in_any_logs_format(prefix):
    """The first is what `torchrun --tee --role rank` writes before every line, caught errors included."""
    caught = traceback(OOM, prefix=prefix if "rank" in prefix else "")
    assert verdict(caught + "".join(prefix + line for line in steps(15).splitlines(True))) == (None, None)


def test_a_rank_that_did_not_choose_to_exit_has_survived_what_it_logged():
    for logged in ("CUDA out of memory, so the batch is skipped\n", traceback(OOM, caught=True)):
        assert verdict(logged, ended_at=None) == verdict(logged, exit_code=137) == (None, None)
        assert find(logged + STOP).stopped
    assert verdict(traceback(OOM), ended_at=None) == ("own", "gpu-out-of-memory")


def test_a_missing_optional_module_is_not_why_the_arguments_were_refused():
    assert verdict("No module named 'apex'\ntrain.py: error: unrecognized arguments\n") == ("own", None)
    assert verdict("a.py:1: UserWarning: No module named 'apex'\n") == (None, None)


def test_a_fatal_error_counts_however_long_the_exit_took():
    found = find_error(timed((900, traceback(OOM, prefix="[rank0]: ")), (0, footer())), [], END)
    assert (found.reason, found.at) == ("gpu-out-of-memory", END - timedelta(seconds=900))


@pytest.mark.parametrize(
    "stop",
    [
        STOP,
        "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***\n",
        'Current thread 0x01 (most recent call first):\n  File "/app/train.py", line 3 in <module>\n',
        'Stack (most recent call first):\n  File "/app/train.py", line 3 in <module>\n',
        traceback("KeyboardInterrupt") + DURING,
    ],
)
def test_what_fails_after_a_stop_is_not_an_error(stop):
    found = find(steps(3) + stop + traceback(PEER_GONE))
    assert (found.role, found.stopped, found.error) == (None, True, "step 2 loss 0.2")


def test_a_stop_long_ago_hides_nothing():
    assert verdict(STOP + steps(300) + traceback(OOM)) == ("own", "gpu-out-of-memory")


def test_a_users_signature_matches_the_error_or_a_line_shortly_before_the_end():
    for text in (traceback("ValueError: loss is NaN"), "loss is NaN\nbye\n", "loss is NaN\n" + traceback(OOM)):
        found = find(text + footer(), DIVERGED)
        assert (found.role, found.reason, found.hint) == ("own", "diverged", "Lower the learning rate.")
        assert "loss is NaN" in found.error
    assert verdict("loss is NaN\n" + steps(15), DIVERGED) == (None, None)
    assert verdict("loss is NaN\n" + steps(15) + traceback(OOM), DIVERGED)[1] == "gpu-out-of-memory"
    long_before = timed((600, "loss is NaN\n"), (0, traceback(OOM)))
    assert find_error(long_before, [Signature(**DIVERGED)], END).reason == "gpu-out-of-memory"


def test_signatures_are_plain_texts_tried_in_order():
    text = traceback("ValueError: loss is NaN (a.*b)")
    assert verdict(text, {"reason": "a", "contains": "loss.is"}, {"reason": "b", "contains": "nan"}) == ("own", None)
    assert verdict(text, {"reason": "first", "contains": "(a.*b)\n"}, DIVERGED) == ("own", "first")


def test_a_signature_may_give_a_built_in_reason():
    lost = {"reason": "peer-lost", "contains": "mesh broke"}
    found = find(traceback("OSError: mesh broke"), lost)
    assert (found.role, found.hint) == ("victim", HINTS["peer-lost"])
    both = traceback(OOM, prefix="[rank0]: ") + traceback("OSError: mesh broke", prefix="[rank1]: ")
    assert verdict(both, lost) == ("own", "gpu-out-of-memory")


@pytest.mark.parametrize("filler", ["x", "é", "🧟"])
def test_the_matched_text_is_quoted_from_a_very_long_line(filler):
    found = find(traceback(f"ValueError: {filler * 9000} loss is NaN {filler * 9000}"), DIVERGED)
    assert "loss is NaN" in found.error
    assert found.error in found.evidence
    assert len(found.error.encode()) <= 300
    assert len(found.evidence.encode()) <= 700


def test_only_the_end_of_a_longer_text_is_read():
    assert verdict("loss is NaN" + "x" * 70_000, DIVERGED) == (None, None)


@pytest.mark.parametrize("seed", range(10))
def test_any_output_gives_a_short_printable_finding(seed):
    chance = random.Random(seed)
    lines = [line for path in sorted(LOGS.iterdir()) for line in path.read_text().splitlines(True)]
    junk = ["\r", "\n", "\0", "\x1b[", "\x1b]", "\u2028", "\ud800", "🧟" * 400, " ", "  what():", LINE_BREAK, DURING]
    for _ in range(30):
        pieces = []
        for _ in range(chance.choice([1, 5, 50])):
            start = chance.randrange(len(lines))
            real = "".join(lines[start : start + chance.choice([1, 30])])
            noise = chance.randbytes(40).decode(errors="replace")
            pieces.append(chance.choice([real, real, real[chance.randrange(len(real)) :], chance.choice(junk), noise]))
        times = [END - timedelta(seconds=chance.randrange(99)) for _ in range(chance.choice([0, 1, 500]))]
        tail = Tail(0, "".join(pieces), line_times=times)
        signatures = [Signature(reason="mine", contains=chance.choice(["step", " e\n", "🧟" * 200]))]
        found = find_error(tail, chance.choice([[], signatures]), chance.choice([END, None]))
        stack = find_stack(tail)
        assert found.error.isprintable()
        assert len(found.error.encode()) <= 300
        assert found.error in found.evidence
        assert not (found.stopped and found.role)
        for evidence in (found.evidence, stack.evidence if stack else ""):
            assert evidence.replace("\n", "").isprintable()
            assert len(evidence.encode()) <= 700
