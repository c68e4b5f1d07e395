"""Logging in to a real API server. tests/access compares many more cases with kubectl, on servers of its own."""

import json

import pytest

from dispatch_operator.client.connection import Connection
from harness.operator import Operator

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture
def config(kube):
    return json.loads(kube.kubectl("config", "view", "--raw", "--minify", "-o", "json").stdout)


def test_the_api_server_takes_us_for_the_same_user_as_kubectl(kube, config, tmp_path):
    extra = {"acme.test/team": ["a", "b"]}
    config["users"][0]["user"] |= {"as": "zoe", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}

    ours = Connection(kubeconfig=str(file)).run(
        lambda api: api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    )

    theirs = json.loads(kube.kubectl("auth", "whoami", "-o", "json", "--kubeconfig", file).stdout)
    expected = {"username": "zoe", "uid": "7", "groups": ["x", "y", "system:authenticated"], "extra": extra}
    assert ours["status"]["userInfo"] == theirs["status"]["userInfo"] == expected


def test_the_operator_runs_its_credential_plugin_again_when_its_token_is_refused(kube, own_space, config, tmp_path):
    for name, token in {"first": "revoked", "second": config["users"][0]["user"]["token"]}.items():
        answer = {"apiVersion": V1, "kind": "ExecCredential", "status": {"token": token}}
        (tmp_path / name).write_text(json.dumps(answer))
    script = 'echo "Logging in" >&2; cat "$0/first"; cp "$0/second" "$0/first"'
    plugin = {"apiVersion": V1, "command": "sh", "args": ["-c", script, str(tmp_path)], "interactiveMode": "Never"}
    config["users"][0]["user"] = {"exec": plugin}
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    operator = Operator(kube, own_space.name, tmp_path / "log", file)
    try:
        operator.start()
        own_space.run(["true"]).ends("none")
    finally:
        operator.kill()
    assert operator.log.read_text().count("Logging in") == 2
