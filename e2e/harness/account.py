"""The chart's ServiceAccount and its roles, for an operator that runs as a process."""

import json

import yaml

from harness import forbidden
from harness.chart import CHART, helm
from harness.jobs import unique
from harness.waiting import until

_A_DAY = 86400


class Account:
    """`namespace` is the release's. Everything is deleted with the namespace `owner`, which is by default the same."""

    def __init__(self, kube, namespace, owner=None, **values):
        """`values` win over those given to `grant`."""
        self._kube, self._namespace, self._values = kube, namespace, values
        self._owner = owner or namespace
        self._name = unique("dispatch-operator")
        self._user = forbidden.watch(namespace, self._name)
        self._granted = None

    def grant(self, **values):
        """Applies what the chart renders for these values, and returns once the API server honours it."""
        values |= self._values
        if values == self._granted:
            return
        flags = ("--namespace", self._namespace, "--show-only=templates/operator-rbac.yaml")
        rendered = helm("template", self._name, CHART, *flags, values=values | {"crds": {"install": False}}).stdout
        documents = list(filter(None, yaml.safe_load_all(rendered)))
        uid = self._kube.get(f"/api/v1/namespaces/{self._owner}")["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": self._owner, "uid": uid}
        for document in documents:
            document["metadata"]["ownerReferences"] = [owner]
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
        self._kube.kubectl("apply", "--server-side", "--validate=false", "-f-", stdin=listed)
        for role in (document for document in documents if "rules" in document):
            until(lambda role=role: self._has(role), f"the role {role['metadata']['name']} to take effect")
        self._granted = values

    def token(self):
        path = f"/api/v1/namespaces/{self._namespace}/serviceaccounts/{self._name}/token"
        return self._kube.call("POST", path, {"spec": {"expirationSeconds": _A_DAY}})["status"]["token"]

    def _has(self, role):
        rule = role["rules"][0]
        asked = {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]}
        asked["namespace"] = role["metadata"].get("namespace")
        reviews = (
            {"spec": {"user": self._user, "resourceAttributes": asked | {"name": name}}}
            for name in rule.get("resourceNames", [""])
        )
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return all(self._kube.call("POST", path, review)["status"]["allowed"] for review in reviews)
