"""Whatever is wrong around the plugin, it says so in a line."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cli.plugin import job, run, stream

PLAN = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("kubectl-dispatch"), "plan", "--offline"]


def test_an_offline_plan_imports_no_client_and_minds_no_closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed:
        done = subprocess.run([*PLAN, "-f", "-"], input=stream(job()).encode(), stdout=closed, stderr=subprocess.PIPE)
    said = done.stderr.decode().splitlines()
    assert [line for line in said if not line.startswith("import time:")] == []
    imported = {line.rpartition("|")[2].strip() for line in said}
    assert imported & {"pydantic", "kubernetes", "kopf", "aiohttp"} == {"pydantic"}


@pytest.mark.parametrize("content", [None, "", "a: [", "[1]", "current-context: gone"])
def test_a_useless_kubeconfig_is_an_error(kubeconfig, content):
    if content is not None:
        kubeconfig.write_text(content)
    result = run("escalations")
    assert result.exit_code == 1
    assert result.stderr.startswith(("error: no cluster is configured", "error: the kubeconfig cannot be used"))


def test_a_cluster_that_is_down_is_not_taken_for_a_refusal(kubeconfig):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{unheard.getsockname()[1]}"}}
        context = {"name": "c", "context": {"cluster": "c"}}
        kubeconfig.write_text(json.dumps({"current-context": "c", "clusters": [cluster], "contexts": [context]}))
        result = run("plan", "-f", "-", stdin=stream(job()))
    assert result.exit_code == 2
    assert result.stderr.startswith("error: the API server did not answer")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ack", "pod/x"], "is not a DispatchJob"),
        (["cancel", ""], "must be a Kubernetes name"),
        (["release", "x", "--timeout", "soon"], "is not a duration"),
        (["rerun", "x", "--name", "New"], "must be a Kubernetes name"),
        (["escalations", "-n", "a/b"], "is not a namespace's name"),
    ],
)
def test_a_wrong_argument_exits_2_before_the_cluster_is_asked(arguments, words):
    result = run(*arguments)
    assert result.exit_code == 2
    assert words in result.stderr
