"""A cluster with room for only so many ranks. The resource is the test's own, so other tests do not notice."""

from harness.jobs import unique

_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


class Room:
    def __init__(self, kube):
        self._kube, self._resource, self._classes = kube, f"example.com/{unique('slot')}", []
        self.resources = {"gpus": 1, "gpuResource": self._resource}
        """What a rank asks for to take one place."""

    def set(self, *places):
        """The number of places on node-1, on node-2, and so on."""
        for node, count in zip(self._kube.sandbox.nodes, places, strict=False):
            amount = {self._resource: None if count is None else str(count)}
            status = {"capacity": amount, "allocatable": amount}
            self._kube.call("PATCH", f"/api/v1/nodes/{node}/status", {"status": status})

    def label(self, node, value="open"):
        """Returns a selector for the nodes that were labelled."""
        self._kube.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": {self._resource: value}}})
        return {self._resource: value}

    def priority(self):
        self._classes.append(name := unique("urgent"))
        self._kube.call("POST", _CLASSES, {"metadata": {"name": name}, "value": 1000})
        return name

    def remove(self):
        self.set(*(None for _ in self._kube.sandbox.nodes))
        for node in self._kube.sandbox.nodes:
            self.label(node, None)
        for name in self._classes:
            self._kube.call("DELETE", f"{_CLASSES}/{name}")
