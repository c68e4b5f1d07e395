"""Where each kind lives on the API server."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from dispatch_operator.api.names import GROUP, VERSION

Document = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


JOBS = Resource(GROUP, VERSION, "dispatchjobs")
BATCHES = Resource(GROUP, VERSION, "dispatchbatches")
BACKENDS = Resource(GROUP, VERSION, "dispatchbackends", namespaced=False)
PODS = Resource("", "v1", "pods")
NODES = Resource("", "v1", "nodes", namespaced=False)
SERVICES = Resource("", "v1", "services")
CONFIG_MAPS = Resource("", "v1", "configmaps")
SECRETS = Resource("", "v1", "secrets")
LEASES = Resource("coordination.k8s.io", "v1", "leases")
EVENTS = Resource("", "v1", "events")


def only(mapping: Document, *keys: str) -> Document:
    return {key: mapping[key] for key in keys if key in mapping}
