"""kopf runs the watches of the kinds that every cluster has, and nothing else: each event only updates a cache."""

import asyncio
import itertools
import signal
from collections.abc import Collection
from typing import Any, cast

import kopf

from dispatch_operator.kube.cache import Cache
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.optional_kinds import follow
from dispatch_operator.kube.resources import Document, only

_PAGE = 10
"""kopf holds a whole page in memory, and an object may be 1.5 MiB of JSON and 30 MB once it is parsed."""


class _NoDiffs(kopf.MultiDiffBaseStorage):
    """kopf would copy each event's object several times, to diff it for handlers that we do not have."""

    def __init__(self) -> None:
        super().__init__([])

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


async def watch(cluster: Cluster) -> None:
    """Feeds the caches until the process is told to stop, or `cluster.rewound` is set."""
    followers = [asyncio.create_task(follow(cluster, watch)) for watch in cluster.caches if watch.optional]
    tasks = [*followers, *await _start_kopf(cluster)]
    # Not kopf.operator(), which on its way out cancels every task that was started after it, ours included.
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result
    if cluster.rewound.is_set():
        # kopf's handlers would swallow these signals until it is started again.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().remove_signal_handler(number)


async def _start_kopf(cluster: Cluster) -> Collection[asyncio.Task[Any]]:
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    settings.watching.chunk_size = _PAGE
    # An idle worker keeps its last event in memory.
    settings.queueing.idle_timeout = 0.1
    # It would otherwise watch every CRD and namespace, and need the right to.
    settings.scanning.disabled = True
    # kopf ends when its retries run out, and we must outlast any outage of the API server.
    settings.networking.error_backoffs = itertools.repeat(1)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        configuration = cast(Any, await cluster.api.log_in())
        bearer = (await configuration.auth_settings()).get("BearerToken", {}).get("value") or ""
        scheme, _space, token = bearer.partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    for cache in cluster.caches.values():
        if not cache.watch.optional:
            _feed(cache, registry, settings)
    return await kopf.spawn_tasks(
        registry=registry,
        settings=settings,
        standalone=True,
        stop_flag=cluster.rewound,
        clusterwide=not cluster.namespaces,
        namespaces=cluster.namespaces,
    )


def _feed(cache: Cache, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings) -> None:
    resource = cache.watch.resource
    if cache.watch.selector:
        settings.watching.label_selectors[resource.group, resource.version, resource.plural] = cache.watch.selector

    @kopf.on.event(resource.group, resource.version, resource.plural, id=resource.path(), registry=registry)
    async def update(event: kopf.RawEvent, **_: Any) -> None:
        document = cast(Document, event["object"])
        (cache.drop if event["type"] == "DELETED" else cache.put)(document)
        # kopf leaves each event in a reference cycle, and hundreds of large ones would pile up before a collection.
        identity = only(document["metadata"], "namespace", "name", "uid", "resourceVersion")
        document.update(metadata=identity, spec={}, status={})
