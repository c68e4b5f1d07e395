"""Follows a kind that the cluster may lack, gain or lose. A watch run by kopf would end the operator over that."""

import asyncio
import logging

from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import Watch, name_of
from dispatch_operator.kube.cluster import LACKS, Cluster

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_LACKING_PAUSE_SECONDS = 5


async def follow(cluster: Cluster, watch: Watch) -> None:
    """Keeps the watch's cache current, for ever."""
    cache = cluster.cache(watch)
    while True:
        try:
            versions = {namespace: await _list(cluster, watch, namespace) for namespace in cluster.scopes(watch)}
            cache.note_lack(None)
            async with asyncio.TaskGroup() as group:
                for namespace, version in versions.items():
                    group.create_task(_stream(cluster, watch, namespace, version))
        except* ApiError as failed:
            error = failed.exceptions[0]
            if isinstance(error, ApiError) and error.status in LACKS:
                cache.note_lack(LACKS[error.status])
            log.debug("Cannot follow %s: %s", watch.resource.plural, error)
        await asyncio.sleep(_LACKING_PAUSE_SECONDS if cache.lack else _PAUSE_SECONDS)


async def _list(cluster: Cluster, watch: Watch, namespace: str | None) -> str:
    """Returns the version from which to watch."""
    cache, version = cluster.cache(watch), ""
    unlisted = {name_of(document): document for document in cache.all() if namespace in (None, name_of(document)[0])}
    async for page in cluster.api.pages(watch.resource, namespace, watch.selector):
        version = page.get("metadata", {}).get("resourceVersion", version)
        for document in page.get("items") or ():
            unlisted.pop(name_of(document), None)
            cache.put(document)
    for document in unlisted.values():
        cache.drop(document)
    return version


async def _stream(cluster: Cluster, watch: Watch, namespace: str | None, version: str) -> None:
    cache = cluster.cache(watch)
    while True:
        async for event in cluster.api.changes(watch.resource, namespace, watch.selector, version):
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                (cache.drop if event["type"] == "DELETED" else cache.put)(event["object"])
        await asyncio.sleep(_PAUSE_SECONDS)
