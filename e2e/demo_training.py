"""`make demo-training`: an unedited two-node training is evicted and cut off, and ends as an undisturbed one does."""

import json
import re
import sys

import yaml

from demo import EXAMPLES, follow, kubectl, main, say, show_record
from dispatch_sandbox.commands import wait_until
from dispatch_sandbox.sandbox import choose_provider, require_namespaces

JOB, TWIN = "dj/finetune", "dj/undisturbed"
LABEL = "dispatch-operator.dev"


def output(sandbox, submission):
    """Rank 0's, from its node's disk: `kubectl logs` cannot reach a node that is cut off."""
    files = sandbox.logs.parent.glob(f"node-*/log/pods/default_finetune-*-{submission}-1-0_*/main/0.log")
    return "".join(file.read_text() for file in files)


def await_line(sandbox, submission, pattern):
    wait_until(lambda: re.search(pattern, output(sandbox, submission)), f"the line {pattern!r}", 600, 0.2)
    print(f"    execution {submission}: {re.search(pattern, output(sandbox, submission))[0]}", flush=True)


def start_twin():
    twin = yaml.safe_load((EXAMPLES / "finetune.yaml").read_text())
    twin["metadata"]["name"] = TWIN.removeprefix("dj/")
    del twin["spec"]["checkpoint"]
    twin["spec"]["pod"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "node-2"}
    kubectl("apply", "-f", "-", stdin=json.dumps(twin))


def demonstrate(sandbox):
    say("Adding PyTorch and an S3 store. The first time, this downloads about 2 GB.")
    sandbox.add_torch()
    sandbox.add_s3()
    kubectl("create", "configmap", "finetune", f"--from-file={EXAMPLES / 'finetune.py'}")
    say("kubectl apply -f examples/finetune.yaml, and its plan. The same script also runs undisturbed.")
    start_twin()
    kubectl("apply", "-f", EXAMPLES / "finetune.yaml")
    print("\n".join(follow(JOB, lambda status: "plan" in status)["plan"]["summary"]), end="\n\n")
    follow(JOB, lambda status: "is running" in status["message"])
    await_line(sandbox, 1, "{'loss'.*")

    say("Evicting rank 1. All ranks save the step that they are at.")
    # The next execution then has both ranks on node-1, so that it can train on when that is cut off.
    kubectl("cordon", "node-2")
    pod = kubectl("get", "pods", "-l", f"{LABEL}/job=finetune,{LABEL}/rank=1", "-o", "jsonpath={.items..metadata.name}")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    kubectl("create", f"--raw=/api/v1/namespaces/default/pods/{pod}/eviction", "-f-", stdin=json.dumps(eviction))
    await_line(sandbox, 2, "resuming from .*")

    say("Cutting off node-1. Its ranks still reach each other and the bucket, and go on publishing.")
    kubectl("uncordon", "node-2")
    sandbox.partition("node-1")
    follow(JOB, lambda status: len(status["executions"]) == 3)
    await_line(sandbox, 3, "resuming from .*")
    await_line(sandbox, 2, "superseded: .*|weights .*")
    status = follow(JOB, lambda status: status["phase"] == "Succeeded")

    show_record(status)
    follow(TWIN, lambda status: status["phase"] == "Succeeded")
    logs = {
        "disturbed": output(sandbox, 3),
        "undisturbed": kubectl("logs", "-l", f"{LABEL}/job=undisturbed,{LABEL}/rank=0"),
    }
    weights = {name: re.findall(r"weights (\w+)", log)[0] for name, log in logs.items()}
    say("The weights")
    for name, digest in weights.items():
        print(f"{name:<12} {digest}")
    if len(set(weights.values())) > 1:
        sys.exit("error: the weights differ")


if __name__ == "__main__":
    main(demonstrate, lambda: require_namespaces(choose_provider(), "`make demo-training`"))
