"""Logs of real jobs, which record.py made."""

import re

import pytest

from diagnosis.outputs import LOGS, find, recorded
from dispatch_operator.core.hangs import LINE_BREAK

OOM = ("own", "gpu-out-of-memory", "CUDA out of memory")
PEER_LOST = ("victim", "peer-lost", "pair.cc")
EXPECTED = {
    "accelerate.0": ("own", None, "mat1 and mat2"),
    "all-miss-a-module.0": ("own", "missing-module", "flash_attn"),
    "alone-first.0": ("victim", "rendezvous", "1/2 clients joined"),
    "alone-second.1": ("either-end", "rendezvous", "DistNetworkError"),
    "collective-timeout.0": ("victim", "peer-lost", "Timed out waiting 20000ms"),
    "collective-timeout.1": PEER_LOST,
    "cut-checkpoint.0": ("own", "corrupt-checkpoint", "Error"),
    "elastic.0": PEER_LOST,
    "elastic.1": ("own", None, "ZeroDivisionError"),
    "empty-checkpoint.0": ("own", "corrupt-checkpoint", "EOFError"),
    "full-disk.0": ("own", "disk-full", "unexpected pos"),
    "killed.0": ("own", None, "SIGKILL"),
    "loader-bus-error.0": ("own", "shared-memory", "out of shared memory"),
    "loader-error.0": ("own", None, "KeyError: 'label'"),
    "loader-killed.0": ("own", None, "DataLoader worker"),
    "loader-stalled.0": (None, None, "opening shard-0042.tar"),
    "missing-module.0": ("own", "missing-module", "No module named 'flash_attn'"),
    "oom-recorded.0": PEER_LOST,
    "oom-recorded.1": OOM,
    "oom.0": PEER_LOST,
    "oom.1": OOM,
    "redirected.0": OOM,
    "restarted.0": OOM,
    "rich.0": OOM,
    "segfault.0": ("own", None, "Segmentation fault"),
    "spawned-killed.0": ("own", None, "SIGKILL"),
    "spawned.0": OOM,
    "stalled-with-hang-timeout.0": (None, None, "step 2"),
    "stalled-with-hang-timeout.1": (None, None, "step 2"),
    "stalled.0": (None, None, "step 2"),
    "stalled.1": (None, None, "step 2"),
    "stopped.0": (None, None, "opening shard-0042.tar"),
    "torn-checkpoint.0": ("own", "corrupt-checkpoint", "PytorchStreamReader failed"),
    "torn-safetensors.0": ("own", "corrupt-checkpoint", "deserializing header"),
    "worker-exits.0": (None, None, "step 2"),
}


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.split("\n")[:-1])


FORMS = {
    "as written": lambda text: text,
    "CRLF": each_line(lambda line: line + "\r"),
    "coloured": each_line(lambda line: f"\x1b[1;31m{line}\x1b[0m"),
    "trailing spaces": each_line(lambda line: line + "  "),
    "double spaced": each_line(lambda line: line + "\n"),
    "broken for the runtime": each_line(lambda line: line[:17] + LINE_BREAK + line[17:]),
    "labelled by srun": each_line(lambda line: " 3: " + line),
    "labelled by pdsh": each_line(lambda line: "worker-1: " + line),
    "labelled by mpirun": each_line(lambda line: "[1,0]<stderr>:" + line),
    "without the last newline": lambda text: text.rstrip("\n"),
    "with a byte order mark": lambda text: "\ufeff" + text,
    "after a long run": lambda text: "step 1 loss 0.5\n" * 9000 + text,
    "after a progress bar": lambda text: "\r 50%|█████| 1/2 [00:01<00:01, 1.0it/s]" * 3000 + "\n" + text,
    "before srun's word": lambda text: text + "srun: error: gpu-1: task 0: Exited with exit code 1\n",
}


def test_every_recorded_log_is_checked():
    assert {path.stem for path in LOGS.iterdir()} == set(EXPECTED)


@pytest.mark.parametrize("form", FORMS)
def test_a_real_failure_is_found_however_its_log_is_dressed(form):
    for name, (role, reason, words) in EXPECTED.items():
        found = find(FORMS[form](recorded(name)))
        assert (name, found.role, found.reason) == (name, role, reason)
        assert words in found.error
        assert found.error in found.evidence
        assert not re.search(r"ChildFailedError|\[rank\d|\x1b", found.evidence)
        assert found.stopped == ("stalled" in name or "stopped" in name)


def test_the_evidence_is_the_jobs_own_frame_and_the_exception():
    assert find(recorded("oom.1")).evidence.splitlines() == [
        'File "/workspace/train.py", line 10, in load_batch',
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1.02 GiB free.",
    ]
    assert "train.py" in find(recorded("torn-checkpoint.0")).evidence
    assert "load_batch (train.py:10)" in find(recorded("segfault.0")).evidence


def test_the_last_line_of_a_worker_can_match_a_signature_though_its_neighbour_raised_later():
    found = find(recorded("worker-exits.0"), {"reason": "diverged", "contains": "loss is NaN"})
    assert (found.role, found.reason) == ("own", "diverged")
