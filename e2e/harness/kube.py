"""The cluster as its administrator sees it: plain requests, and the real kubectl."""

import json
import os
import subprocess
import sys
from pathlib import Path

import requests
from kubernetes import client, config

from harness.waiting import until

BIN = Path(sys.executable).parent


class Kube:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.settings = client.Configuration()
        config.load_kube_config(str(sandbox.kubeconfig), client_configuration=self.settings)
        self.headers = {auth["key"]: auth["value"] for auth in self.settings.auth_settings().values()}
        self.env = os.environ | {
            "KUBECONFIG": str(sandbox.kubeconfig),
            "PATH": os.pathsep.join([str(sandbox.kubectl.parent), str(BIN), os.environ["PATH"]]),
        }
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = self.settings.ssl_ca_cert
        self._session.cert = self.settings.cert_file and (self.settings.cert_file, self.settings.key_file)

    def request(self, method, path, body=None, *, stream=False, **query):
        kind = "application/json"
        if method == "PATCH":
            kind = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        headers = self.headers | {"Content-Type": kind}
        data = None if body is None else json.dumps(body)
        url = self.settings.host + path
        return self._session.request(method, url, params=query, data=data, headers=headers, stream=stream, timeout=60)

    def call(self, method, path, body=None, **query):
        response = self.request(method, path, body, **query)
        assert response.ok, f"{method} {path}: {response.text}"
        return response.json()

    def get(self, path):
        response = self.request("GET", path)
        assert response.ok or response.status_code == 404, response.text
        return response.json() if response.ok else None

    def items(self, path, **query):
        return self.call("GET", path, **query)["items"]

    def kubectl(self, *arguments, stdin=None, check=True):
        done = subprocess.run(["kubectl", *arguments], input=stdin, env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def shell(self, command):
        """Runs a line as a person would after copying it from a message."""
        subprocess.run(command, shell=True, env=self.env, check=True, capture_output=True)

    def await_node(self, name, *, ready):
        def matches():
            node = self.get(f"/api/v1/nodes/{name}")
            up = node and any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"]["conditions"])
            return up and not node["spec"].get("taints") if ready else not up

        until(matches, f"{name} to be {'Ready' if ready else 'not Ready'}")
