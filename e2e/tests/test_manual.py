"""The tutorial, and the manual's manifests for plain pods, on a real cluster."""

import json
import re
import subprocess

import pytest
import yaml

from harness.manual import CHECKOUT, examples

NEXT_STEP = "--- the next step"


def without_seconds(text):
    """A table of results, whatever its times and the widths of its columns."""
    return re.sub(" +", " ", re.sub(r"(?<=succeeded) +[0-9.]+", "", text))


@pytest.fixture
def slurm_open(own_space):
    """The sandbox's own backend, for this namespace too."""
    own_space.kube.sandbox.add_slurm()
    patch = json.dumps([{"op": "add", "path": "/spec/namespaces/-", "value": own_space.name}])
    own_space.kube.kubectl("patch", "dispatchbackend/slurm", "--type=json", "-p", patch)


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("slurm_open")
def test_the_tutorial_prints_what_it_says(own_space, operator, tmp_path):
    operator.start()
    config = json.loads(own_space.kube.kubectl("config", "view", "--raw", "--flatten", "-o", "json").stdout)
    config["contexts"][0]["context"]["namespace"] = own_space.name
    (tmp_path / "own").write_text(json.dumps(config))
    env = own_space.kube.env | {"KUBECONFIG": str(tmp_path / "own")}
    steps = [example for example in examples("sh", "text") if example.page == "tutorial.md"]
    typed = f"echo {NEXT_STEP}\n".join(step.text for step in steps if step.language == "sh")

    outputs = iter(subprocess.check_output(["sh", "-ec", typed], cwd=tmp_path, env=env, text=True).split(NEXT_STEP))

    for step in steps:
        if step.language == "sh":
            printed = next(outputs)
        else:
            assert without_seconds(step.text) in without_seconds(printed), f"{step}\n{printed}"
    assert "deleted" in printed


def test_the_manuals_manifests_for_busybox_succeed(own_space, operator):
    operator.start()
    own_space.claim("ckpt")
    hello = CHECKOUT / "examples/hello.yaml"
    names = [own_space.kube.kubectl("create", "-n", own_space.name, "-o=name", "-f", hello).stdout]
    for example in examples("yaml"):
        if "image: busybox" in example.text and "backend:" not in example.text:
            whole = {"apiVersion": "dispatch-operator.dev/v1alpha1", "kind": "DispatchJob"} | yaml.safe_load(
                example.text
            )
            whole["metadata"] = {"name": f"{example.page.lower()}-{example.line}"}
            names.append(
                own_space.kube.kubectl("create", "-n", own_space.name, "-o=name", "-f-", stdin=json.dumps(whole)).stdout
            )

    assert len(names) >= 3
    own_space.kube.kubectl(
        "wait", "-n", own_space.name, "--for=condition=Complete", "--timeout=3m", *map(str.strip, names)
    )
