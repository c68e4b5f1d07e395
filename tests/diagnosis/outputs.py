"""Builders for what ranks print."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from dispatch_operator.api.policy import Signature
from dispatch_operator.core.diagnosis.errors import find_error
from dispatch_operator.core.port import Tail

LOGS = Path(__file__).parent / "logs"
END = datetime(2026, 1, 1, tzinfo=UTC)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PEER_GONE = "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:1"
STOP = "W0101 00:00:00.000000 7 torch/distributed/elastic/agent/server/api.py:753] Received 15 death signal, shutting down workers\n"  # noqa: E501
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
BECAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"


def recorded(name):
    return (LOGS / f"{name}.txt").read_text()


def footer():
    """What torchrun prints after a worker has exited with 1."""
    text = recorded("oom.0")
    return text[text.index("\nE") + 1 :]


def traceback(error, *, source="step()", caught=False, path="/app/train.py", prefix=""):
    outer = [] if caught else ['  File "/app/train.py", line 30, in <module>', "    train()"]
    lines = ["Traceback (most recent call last):", *outer, f'  File "{path}", line 12, in train', f"    {source}"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *error.split("\n")])


def steps(count):
    return "".join(f"step {number} loss 0.{number}\n" for number in range(count))


def find(text, *signatures, exit_code=None, ended_at=END):
    given = [Signature(**each) for each in signatures]
    return find_error(Tail(0, text, exit_code=exit_code), given, ended_at)


def timed(*parts):
    """Each part is how many seconds before the end it was written, and its text."""
    times = [END - timedelta(seconds=ago) for ago, text in parts for _ in range(text.count("\n"))]
    return Tail(0, "".join(text for _, text in parts), times[-1], times)
