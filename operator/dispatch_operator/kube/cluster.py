"""The API server together with our caches of it."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from http import HTTPStatus

from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cache import Cache, Lack, Watch, name_of, version_of
from dispatch_operator.kube.node_health import DEFAULT_NODE_HEALTH, NodeHealth
from dispatch_operator.kube.node_leases import NodeLeases
from dispatch_operator.kube.outages import Outages
from dispatch_operator.kube.resources import Document

LACKS: dict[int, Lack] = {HTTPStatus.NOT_FOUND: "absent", HTTPStatus.FORBIDDEN: "forbidden"}
# What has arrived is read without a wait, and hundreds of objects in a row would hold up everything else.
_LISTED_IN_ONE_GO = 25


class Cluster:
    def __init__(self, api: Api, namespaces: Sequence[str] = (), node_health: NodeHealth = DEFAULT_NODE_HEALTH) -> None:
        self.api = api
        self.namespaces = namespaces
        self.node_health = node_health
        self.caches: dict[Watch, Cache] = {}
        self.leases = NodeLeases(api)
        self.outages = Outages()
        self.namespace: str | None = None
        """The namespace of the job that is being planned."""
        self.rewound = asyncio.Event()
        """Set once the server shows an older state than it showed before, as it does after a restore of etcd."""

    def within(self, namespace: str) -> "Cluster":
        """The same cluster and caches, as a job in this namespace sees them."""
        view = copy.copy(self)
        view.namespace = namespace
        return view

    def scopes(self, watch: Watch) -> Sequence[str | None]:
        return (watch.resource.namespaced and self.namespaces) or [None]

    def cache(self, watch: Watch) -> Cache:
        if watch not in self.caches:
            self.caches[watch] = Cache(watch)
        return self.caches[watch]

    async def read(self, watch: Watch, namespace: str, name: str) -> Document | None:
        """Asks the server, and brings the cache up to date."""
        cache = self.cache(watch)
        before, latest = cache.get(namespace, name), cache.latest_version
        document = await self.api.get(watch.resource.path(namespace, name))
        if document and cache.has_seen_past(document, latest):
            self.rewound.set()
        cache.note(namespace, name, document, before)
        return cache.get(namespace, name)

    async def fill(self, watch: Watch) -> None:
        for namespace in self.scopes(watch):
            await self.list_into_cache(watch, namespace)

    async def list_into_cache(
        self, watch: Watch, namespace: str | None, on_version: Callable[[str], None] = lambda _version: None
    ) -> bool:
        """Also drops what is no longer there. Returns False if an optional kind is lacking."""
        cache, version, listed = self.cache(watch), "", set()
        latest = cache.latest_version
        try:
            async for page in self.api.pages(watch.resource, namespace, watch.selector):
                if "metadata" in page and not version:
                    on_version(version := page["metadata"]["resourceVersion"])
                for document in page.get("items") or ():
                    if latest and cache.has_seen_past(document, latest):
                        self.rewound.set()
                    listed.add(name_of(document))
                    cache.take(document)
                    if len(listed) % _LISTED_IN_ONE_GO == 0:
                        await asyncio.sleep(0)
        except ApiError as error:
            # Someone else's broken conversion webhook must not hold up the jobs that do without this kind.
            failing = error.status >= HTTPStatus.INTERNAL_SERVER_ERROR and not cache.was_listed(namespace)
            if not watch.optional or not (error.status in LACKS or failing):
                raise
            cache.note_lack(LACKS.get(error.status, "failing"), namespace)
            return False
        for document in cache.all():
            name = name_of(document)
            # A later one came with a reply, while the listing was under way.
            if name not in listed and namespace in (None, name[0]) and version_of(document) <= int(version):
                cache.take(document, deleted=True)
        cache.note_lack(None, namespace)
        return True

    async def check_for_rewind(self, watch: Watch) -> None:
        """One small request. A watch would not tell us: it waits in silence for a version that is yet to come."""
        cache = self.cache(watch)
        latest = cache.latest_version
        try:
            current = await self.api.current_version(watch.resource, self.scopes(watch)[0])
        except ApiError as error:
            # A refusal shows that the server is there for the kubelets, and it may go on for ever.
            if error.status in LACKS:
                self.outages.answered()
            raise
        if current < latest:
            self.rewound.set()
        cache.latest_version = max(cache.latest_version, current)
        self.outages.answered()

    async def refresh(self, watch: Watch, namespace: str, selector: str, cached: Sequence[Document]) -> None:
        """Asks the server for what matches the selector. `cached` is what the cache believes to match."""
        unlisted = {name_of(document) for document in cached}
        try:
            async for document in self.api.list(watch.resource, namespace, selector):
                unlisted.discard(name_of(document))
                self.cache(watch).put(document)
        except ApiError as error:
            if not watch.optional or error.status != HTTPStatus.NOT_FOUND:
                raise
        for name in unlisted:
            await self.read(watch, *name)

    async def repair(self, watch: Watch) -> None:
        """Reads again what the cache has wrong. No watch reports a rewind, or an object outside its selector."""
        versions = {name_of(document): version_of(document) for document in self.cache(watch).all()}
        differing = [
            name_of(document)
            for namespace in self.scopes(watch)
            async for document in self.api.list(watch.resource, namespace, watch.selector, metadata_only=True)
            if versions.pop(name_of(document), 0) != version_of(document)
        ]
        for name in [*differing, *versions]:
            await self.read(watch, *name)
