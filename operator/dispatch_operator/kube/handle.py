"""One object, by name and UID, so that a namesake is never taken for it."""

from http import HTTPStatus

from dispatch_operator.core.port import Object
from dispatch_operator.kube.api import JSON_PATCH, STRATEGIC_PATCH, ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

_MAYBE_A_PRECONDITION = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


def pointer(*keys: str) -> str:
    """A path for a JSON patch."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


class Handle:
    def __init__(self, cluster: Cluster, watch: Watch, target: Object) -> None:
        self._cluster = cluster
        self._watch = watch
        self._name = namespace, name = target.name.partition("/")[::2]
        self._uid = target.uid
        self.path = watch.resource.path(namespace, name)

    async def current(self) -> Document | None:
        document = self._cluster.cache(self._watch).get(*self._name) or await self._cluster.api.get(self.path)
        return document if document and document["metadata"]["uid"] == self._uid else None

    async def edit(self, operations: list[Document]) -> None:
        test = {"op": "test", "path": "/metadata/uid", "value": self._uid}
        await self._change("PATCH", [test, *operations], JSON_PATCH)

    async def merge(self, patch: Document) -> None:
        """A strategic merge, which only built-in kinds take."""
        metadata = patch.get("metadata", {}) | {"uid": self._uid}
        await self._change("PATCH", patch | {"metadata": metadata}, STRATEGIC_PATCH)

    async def delete(self) -> None:
        options = {"preconditions": {"uid": self._uid}, "propagationPolicy": "Background"}
        await self._change("DELETE", options, "application/json")

    async def _change(self, method: str, body: object, content_type: str) -> None:
        cache = self._cluster.cache(self._watch)
        try:
            changed = await self._cluster.api.call(method, self.path, body, content_type=content_type)
        except ApiError as error:
            if error.status not in _MAYBE_A_PRECONDITION:
                raise
            # If the object has changed or gone, the next reconcile will see that.
            before = cache.get(*self._name)
            after = await self._cluster.read(self._watch, *self._name)
            if after and after is before and after["metadata"]["uid"] == self._uid:
                raise
        else:
            # A DELETE may answer with a Status, or, if another client's DELETE won, with an object without a version.
            if "resourceVersion" in changed["metadata"]:
                cache.put(changed)
            else:
                await self._cluster.read(self._watch, *self._name)
