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

from dispatch_operator.core.progress import MARKER
from dispatch_sandbox import Sandbox, SandboxError
from dispatch_sandbox.sandbox import PROCESSES_NOTICE

EXAMPLES = Path(__file__).parents[1] / "examples"
EXAMPLE = EXAMPLES / "two-ranks.yaml"
JOB = "dj/two-ranks"


def say(text):
    print(f"\n==> {text}", flush=True)


def kubectl(*arguments, stdin=None):
    return subprocess.run(["kubectl", *arguments], input=stdin, check=True, stdout=subprocess.PIPE, text=True).stdout


def follow(job, done):
    """Prints each new message until `done(status)` is true."""
    shown, deadline = None, time.monotonic() + 600
    while not done(status := json.loads(kubectl("get", job, "-o", "json"))["status"]):
        if status.get("phase") in ("Refused", "Failed") or time.monotonic() > deadline:
            sys.exit(kubectl("describe", job))
        if "phase" in status and shown != (line := f"{status['phase']:<11} {status['message']}"):
            print(shown := line, flush=True)
        time.sleep(0.2)
    return status


def show_record(status):
    say("The record")
    for execution in status["executions"]:
        ending = "succeeded" if execution["cause"] == "none" else f"{execution['cause']} on {execution['node']}"
        print(f"execution {execution['id']}  epoch {execution['epoch']}  {ending}")


def demonstrate(sandbox):
    say(f"kubectl apply -f examples/{EXAMPLE.name}, and its plan")
    kubectl("apply", "-f", EXAMPLE)
    print("\n".join(follow(JOB, lambda status: "plan" in status)["plan"]["summary"]), end="\n\n")
    follow(JOB, lambda status: "is running" in status["message"] and any(sandbox.shared.glob("*/pub/*")))

    node = kubectl("get", "pods", "-l", "dispatch-operator.dev/rank=1", "-o", "jsonpath={..nodeName}")
    say(f"Cutting off {node}, which runs rank 1")
    if sandbox.provider == "processes":
        print("Its agent falls silent. Its processes go on, and keep their network.", flush=True)
    sandbox.partition(node)
    status = follow(JOB, lambda status: status["phase"] == "Succeeded")

    show_record(status)
    # With a selector, kubectl would give only the last ten lines.
    log = kubectl("logs", "--tail=-1", "-l", "dispatch-operator.dev/submission=2,dispatch-operator.dev/rank=0")
    print(MARKER.sub(b"", log.encode()).decode())
    print(kubectl("get", JOB))


def in_sandbox(demonstrate):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        sandbox = Sandbox(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-demo-")))
        cleanup.callback(sandbox.down)
        cleanup.callback(say, "Cleaning up")
        say("Starting a cluster of two nodes. The first time, this downloads its programs.")
        sandbox.up()
        if sandbox.provider == "processes":
            print(
                f"This is the provider processes, which needs neither root nor Docker.\n{PROCESSES_NOTICE}", flush=True
            )
        os.environ["KUBECONFIG"] = str(sandbox.kubeconfig)
        os.environ["PATH"] = f"{sandbox.kubectl.parent}{os.pathsep}{os.environ['PATH']}"
        operator = cleanup.enter_context(subprocess.Popen([Path(sys.executable).parent / "dispatch-operator", "run"]))
        cleanup.callback(operator.terminate)
        demonstrate(sandbox)


def main(demonstrate, check_machine=lambda: None):
    try:
        check_machine()
        in_sandbox(demonstrate)
    except SandboxError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(demonstrate)
