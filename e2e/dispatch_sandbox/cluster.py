"""Talks to a started cluster, whichever provider made it: applies the CRDs and says when it is usable."""

import json
from typing import Any

from dispatch_sandbox.commands import SandboxError, run
from dispatch_sandbox.folder import Folder


class Cluster:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def kubectl(self, *args: str, stdin: str = "") -> str:
        folder = self._folder
        options = (f"--kubeconfig={folder.kubeconfig}", f"--cache-dir={folder.state / 'kubectl'}")
        return run(folder.kubectl, *options, *args, stdin=stdin)

    def apply(self, *items: dict[str, Any]) -> None:
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifest)

    def apply_crds(self) -> None:
        # Imported here so that `down` and `partition` do not wait for the API's models to load.
        from dispatch_operator.api.crds import crds

        self.apply(*crds())

    def answers(self) -> bool:
        return self._get("/readyz") is not None

    def crds_established(self) -> bool:
        crds = self._list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
        return bool(crds) and all(_is_true(crd, "Established") for crd in crds)

    def can_run_pods(self, nodes: list[str]) -> bool:
        usable = {
            node["metadata"]["name"]
            for node in self._list("/api/v1/nodes")
            if _is_true(node, "Ready") and not node["spec"].get("taints")
        }
        # A pod is refused without the ServiceAccount, and cannot start without the ConfigMap.
        needed = ("serviceaccounts/default", "configmaps/kube-root-ca.crt")
        return usable >= set(nodes) and all(self._get(f"/api/v1/namespaces/default/{n}") for n in needed)

    def _get(self, path: str) -> str | None:
        try:
            return self.kubectl("get", "--request-timeout=5s", "--raw", path)
        except SandboxError:
            return None

    def _list(self, path: str) -> list[dict[str, Any]]:
        body = self._get(path)
        return json.loads(body)["items"] if body else []


def _is_true(resource: dict[str, Any], condition: str) -> bool:
    conditions = resource.get("status", {}).get("conditions") or []
    return any(c["type"] == condition and c["status"] == "True" for c in conditions)
