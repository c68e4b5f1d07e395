"""The tutorial, and the manual's manifests for plain pods, on a real cluster."""

import json
import subprocess

import yaml

from harness.manual import CHECKOUT, examples


def test_the_tutorial_prints_what_it_says(own_space, operator, tmp_path):
    operator.start()
    config = json.loads(own_space.kube.kubectl("config", "view", "--raw", "--flatten", "-o", "json").stdout)
    config["contexts"][0]["context"]["namespace"] = own_space.name
    (tmp_path / "own").write_text(json.dumps(config))
    env, printed = own_space.kube.env | {"KUBECONFIG": str(tmp_path / "own")}, ""

    for step in (example for example in examples("sh", "text") if example.page == "tutorial.md"):
        if step.language == "sh":
            printed = subprocess.check_output(["sh", "-ec", step.text], cwd=tmp_path, env=env, text=True)
        else:
            assert step.text in printed, step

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
