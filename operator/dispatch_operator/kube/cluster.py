"""The API server together with our caches of it."""

from collections.abc import AsyncIterator, Sequence

from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cache import Cache, Watch, name_of, version_of
from dispatch_operator.kube.resources import Document


class Cluster:
    def __init__(self, api: Api, namespaces: Sequence[str] = ()) -> None:
        self.api = api
        self.namespaces = namespaces
        self.caches: dict[Watch, Cache] = {}

    def cache(self, watch: Watch) -> Cache:
        if watch not in self.caches:
            self.caches[watch] = Cache(watch)
        return self.caches[watch]

    async def read(self, watch: Watch, namespace: str, name: str) -> Document | None:
        """Asks the server, and brings the cache up to date."""
        cache = self.cache(watch)
        before = cache.get(namespace, name)
        document = await self.api.get(watch.resource.path(namespace, name))
        cache.note(namespace, name, document, before)
        return cache.get(namespace, name)

    async def fill(self, watch: Watch) -> None:
        async for document in self._listed(watch, metadata_only=False):
            self.cache(watch).put(document)

    async def repair(self, watch: Watch) -> None:
        """Reads again what the cache has wrong. A watch that had to start anew has missed deletions."""
        versions = {name_of(document): version_of(document) for document in self.cache(watch).all()}
        behind = [
            name_of(document)
            async for document in self._listed(watch, metadata_only=True)
            if versions.pop(name_of(document), 0) < version_of(document)
        ]
        for namespace, name in [*behind, *versions]:
            await self.read(watch, namespace, name)

    async def _listed(self, watch: Watch, *, metadata_only: bool) -> AsyncIterator[Document]:
        scopes: Sequence[str | None] = (watch.resource.namespaced and self.namespaces) or [None]
        for namespace in scopes:
            async for document in self.api.list(watch.resource, namespace, watch.selector, metadata_only=metadata_only):
                yield document
