"""`make demo`: starts a cluster, runs a job that loses a node and recovers, and cleans up."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from dispatch_sandbox import Sandbox, SandboxError

EXAMPLE = Path(__file__).parents[1] / "examples" / "two-ranks.yaml"
JOB = "dj/two-ranks"


def say(text):
    print(f"\n==> {text}", flush=True)


def kubectl(*arguments):
    return subprocess.run(["kubectl", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def follow(done):
    """Prints each new message until `done(status)` is true."""
    shown, deadline = None, time.monotonic() + 300
    while not done(status := json.loads(kubectl("get", JOB, "-o", "json"))["status"]):
        if status.get("phase") in ("Refused", "Failed") or time.monotonic() > deadline:
            sys.exit(kubectl("describe", JOB))
        if "phase" in status and shown != (line := f"{status['phase']:<11} {status['message']}"):
            print(shown := line, flush=True)
        time.sleep(0.2)
    return status


def demonstrate(sandbox):
    say(f"kubectl apply -f examples/{EXAMPLE.name}, and its plan")
    kubectl("apply", "-f", EXAMPLE)
    print("\n".join(follow(lambda status: "plan" in status)["plan"]["summary"]), end="\n\n")
    follow(lambda status: "is running" in status["message"] and any(sandbox.shared.glob("*/pub/*")))

    node = kubectl("get", "pods", "-l", "dispatch-operator.dev/rank=1", "-o", "jsonpath={..nodeName}")
    say(f"Cutting off {node}, which runs rank 1")
    sandbox.partition(node)
    status = follow(lambda status: status["phase"] == "Succeeded")

    say("The record")
    for execution in status["executions"]:
        ending = "succeeded" if execution["cause"] == "none" else f"{execution['cause']} on {execution['node']}"
        print(f"execution {execution['id']}  epoch {execution['epoch']}  {ending}")
    print(kubectl("logs", "-l", "dispatch-operator.dev/submission=2,dispatch-operator.dev/rank=0"))
    print(kubectl("get", JOB))


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        sandbox = Sandbox(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-demo-")))
        cleanup.callback(sandbox.down)
        cleanup.callback(say, "Cleaning up")
        say("Starting a cluster of two nodes. The first time, this downloads its programs.")
        sandbox.up()
        os.environ["KUBECONFIG"] = str(sandbox.kubeconfig)
        os.environ["PATH"] = f"{sandbox.kubectl.parent}{os.pathsep}{os.environ['PATH']}"
        operator = cleanup.enter_context(subprocess.Popen([Path(sys.executable).parent / "dispatch-operator", "run"]))
        cleanup.callback(operator.terminate)
        demonstrate(sandbox)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(f"error: {error}")
