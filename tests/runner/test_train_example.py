"""examples/train.py, two ranks on loopback."""

import subprocess
from pathlib import Path

import pytest

from runner.checkpoint_rig import HELPERS, PYTHON, free_port

TRAIN = Path(__file__).parents[2] / "examples" / "train.py"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(job, epoch, port, ranks=(0, 1), **extra):
        for rank in ranks:
            env = {
                "DISPATCH_HELPERS": str(HELPERS),
                "DISPATCH_ATTEMPT": f"a{epoch}",
                "DISPATCH_EPOCH": str(epoch),
                "DISPATCH_CHECKPOINT_DIR": str(tmp_path / job / f"exec/a{epoch}"),
                "DISPATCH_RANK": str(rank),
                "DISPATCH_NODES": "2",
                "DISPATCH_LEADER": "127.0.0.1",
                "BIND": "127.0.0.1",
                "PORT": str(port),
                "STEPS": "20",
                "STEP_SECONDS": "0",
            }
            command = [PYTHON, "-B", TRAIN]
            started.append(subprocess.Popen(command, env=env | extra, stdout=subprocess.PIPE, text=True))
        return started[-len(ranks) :]

    yield start
    for process in started:
        with process:
            process.kill()


def wait_for(process, words):
    for line in process.stdout:
        if line.startswith(words):
            return line
    raise AssertionError(f"ended without saying {words!r}")


def result(ranks):
    (line,) = {wait_for(rank, "result") for rank in ranks}
    return line


def test_an_interrupted_run_ends_on_the_same_bits_despite_a_lingering_leader(start):
    leader, peer = start("rough", 1, free_port(), STEPS="100000", STEP_SECONDS="0.02", LINGER="1")
    wait_for(leader, "published 3")
    port = free_port()
    (successor,) = start("rough", 2, port, ranks=[0], STEPS="100000")
    done = int(wait_for(successor, "starting").split()[-1])
    successor.kill()
    peer.kill()
    wait_for(leader, "going on alone")
    wait_for(leader, "published")

    steps = str(done + 20)
    resumed = result(start("rough", 3, free_port(), STEPS=steps))
    assert done >= 3
    assert resumed == result(start("straight", 1, free_port(), STEPS=steps))
    assert wait_for(leader, "published")


def test_a_rank_of_another_execution_is_turned_away(start):
    port = free_port()
    (leader,) = start("job", 2, port, ranks=[0])
    (stranger,) = start("other", 1, port, ranks=[1])
    wait_for(stranger, "starting")
    assert result([leader, *start("job", 2, port, ranks=[1])]) == result(start("calm", 1, free_port()))
    assert stranger.poll() is None
