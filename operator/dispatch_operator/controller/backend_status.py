"""Keeps each DispatchBackend's status: its capability table, and whether its scheduler answers."""

from datetime import datetime, timedelta
from typing import get_args

from dispatch_operator.api.backend import BackendSpec, BackendStatus
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Capability
from dispatch_operator.backends import Connections, site_of
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.store import BACKEND_WATCH
from dispatch_operator.core import conditions
from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import BACKENDS

_PROBE_PERIOD = timedelta(seconds=30)


async def review(cluster: Cluster, connections: Connections, name: str) -> datetime | None:
    if (document := cluster.cache(BACKEND_WATCH).get("", name)) is None:
        return None
    earlier = BackendStatus.model_validate(document.get("status", {}))
    status = earlier.model_copy(update={"observed_generation": document["metadata"]["generation"], "capabilities": {}})
    reason, message = "Answers", "The scheduler answers."
    try:
        site = site_of(name, read(BackendSpec, document.get("spec"), "spec"), cluster)
        table = site.profile.capabilities()
        status.capabilities = {capability: table.get(capability, "Unknown") for capability in get_args(Capability)}
        await connections.connect(site.address).probe()
    except UnreadableError as error:
        reason, message = "Invalid", str(error)
    except BackendError as error:
        reason, message = "NoAnswer", printable(str(error), 1000)
    status.conditions = conditions.update(earlier.conditions, [("Ready", reason == "Answers", reason, message)], now())
    if status != earlier:
        body = document | {"status": status.document()}
        cluster.cache(BACKEND_WATCH).put(await cluster.api.call("PUT", f"{BACKENDS.path(name=name)}/status", body))
    return now() + _PROBE_PERIOD
