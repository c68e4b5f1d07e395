"""Users' text arrives as it was written, and their output cannot harm the record."""

import json

import pytest

from harness.jobs import sh
from harness.text import AWKWARD


@pytest.mark.parametrize("setup", [[], ["set -- other arguments", "export FROM_SETUP=yes"]])
def test_t1_arguments_and_env_arrive_byte_for_byte(space, setup):
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"
    env = {f"V{index}": text for index, text in enumerate(AWKWARD)}
    job = space.run(
        ["python3", "-c", program, *AWKWARD], image="python:sandbox", env=env, setup=setup, workingDir="/tmp"
    )
    job.ends("none")

    arguments, environment, folder = json.loads(job.log())

    assert (arguments, folder) == (AWKWARD, "/tmp")
    assert environment.items() >= env.items()
    assert environment.get("FROM_SETUP") == ("yes" if setup else None)


def test_a_failing_setup_line_keeps_the_command_from_running(space):
    job = space.run(sh("true"), setup=["false", "true"])

    job.ends("non-zero-exit")

    assert job.runs() == []


def test_every_rank_knows_who_it_is_and_reaches_the_leader(space):
    script = """
        env
        if [ $DISPATCH_RANK = 0 ]; then nc -l -p 9000 -e true; else
            until nc $DISPATCH_LEADER 9000 -e true; do sleep 0.2; done
        fi
    """
    job = space.run(sh(script), nodes=2, env={"PET_MASTER_PORT": "1234"})
    (execution,) = job.ends("none")["executions"]

    env = dict(line.split("=", 1) for line in job.log(rank=1).splitlines() if "=" in line)

    assert env["PET_MASTER_ADDR"] == env["DISPATCH_LEADER"]
    assert env.items() >= {
        "DISPATCH_JOB": job.name, "DISPATCH_ATTEMPT": execution["id"], "DISPATCH_EPOCH": "1000000",
        "DISPATCH_RANK": "1", "DISPATCH_NODES": "2", "PET_NODE_RANK": "1", "PET_NNODES": "2", "PET_MASTER_PORT": "1234",
    }.items()  # fmt: skip


def test_t6_binary_huge_and_escaped_output_leaves_status_small_and_printable(space):
    job = space.run(sh(r"head -c 3000000 /dev/urandom; printf '\033[2J\033]0;title\007\033[31mthe end\033[0m'; exit 1"))

    status = job.ends("non-zero-exit")

    detail = status["executions"][0]["detail"]
    assert detail.endswith("the end")
    assert detail.replace("\n", "").isprintable()
    assert len(json.dumps(status)) < 16 * 1024
