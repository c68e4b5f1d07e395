"""The API server together with our caches of it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus

from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cache import Cache, Lack, Watch, name_of, version_of
from dispatch_operator.kube.node_health import DEFAULT_NODE_HEALTH, NodeHealth
from dispatch_operator.kube.node_leases import NodeLeases
from dispatch_operator.kube.outages import Outages
from dispatch_operator.kube.resources import Document

LACKS: dict[int, Lack] = {HTTPStatus.NOT_FOUND: "absent", HTTPStatus.FORBIDDEN: "forbidden"}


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
        view = Cluster(self.api, self.namespaces, self.node_health)
        view.caches, view.namespace = self.caches, namespace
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
        went_back = before and document and version_of(document) < version_of(before)
        if went_back or (document and cache.was_deleted_after(document, latest)):
            self.rewound.set()
        cache.note(namespace, name, document, before)
        return cache.get(namespace, name)

    async def fill(self, watch: Watch) -> None:
        try:
            async for document in self._listed(watch, metadata_only=False):
                self.cache(watch).put(document)
        except ApiError as error:
            # Someone else's broken conversion webhook must not hold up the jobs that do without this kind.
            if not watch.optional or not (error.status in LACKS or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR):
                raise
            self.cache(watch).note_lack(LACKS.get(error.status, "failing"))
        else:
            self.cache(watch).note_lack(None)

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
        """Reads again what the cache has wrong. A watch that had to start anew has missed deletions."""
        if watch.optional:
            # `optional_kinds.follow` lists it again by itself.
            return
        versions = {name_of(document): version_of(document) for document in self.cache(watch).all()}
        differing = [
            name_of(document)
            async for document in self._listed(watch, metadata_only=True)
            if versions.pop(name_of(document), 0) != version_of(document)
        ]
        for namespace, name in [*differing, *versions]:
            await self.read(watch, namespace, name)

    async def _listed(self, watch: Watch, *, metadata_only: bool) -> AsyncIterator[Document]:
        for namespace in self.scopes(watch):
            async for document in self.api.list(watch.resource, namespace, watch.selector, metadata_only=metadata_only):
                yield document
