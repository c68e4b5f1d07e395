"""The last known state of one kind, fed by a watch and by the replies to our own requests."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from dispatch_operator.api.names import GROUP
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.kube.resources import Document, Resource

log = logging.getLogger(__name__)

Listener = Callable[[Document | None, Document | None], None]
"""Told the old and the new state of an object; None where it does not exist. Both are None if the kind came or went."""

Lack = Literal["absent", "forbidden", "failing"]

_REMEMBERED_DELETIONS = 10_000


@dataclass(frozen=True, eq=False)
class Watch:
    resource: Resource
    selector: str = ""
    trim: Callable[[Document], Document] = lambda document: document
    """Drops what nobody reads, to save memory."""
    indexes: Mapping[str, Callable[[Document], Iterable[Hashable]]] = field(default_factory=dict)
    optional: bool = False
    """The cluster may lack this kind, or get it later."""


def presence_of(resource: Resource) -> Watch:
    """Matches no object, so that its listeners hear only of the kind coming and going."""
    return Watch(resource, selector=f"{GROUP}/nothing", optional=True)


def version_of(document: Document) -> int:
    return int(document["metadata"]["resourceVersion"])


def name_of(document: Document) -> tuple[str, str]:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


def was_deleted(old: Document, new: Document | None) -> bool:
    """For a listener. A new object may have taken the old one's name, with no event in between."""
    return not new or new["metadata"]["uid"] != old["metadata"]["uid"]


class Cache:
    """It never goes back in time: a late event loses to a newer reply, and a late reply loses to a deletion.

    If the server itself has gone back in time, as after a restore of etcd, `forget_versions` lets it follow.
    """

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.lack: Lack | None = None
        """Why an optional kind cannot be listed."""
        self.latest_version = 0
        """The highest resourceVersion seen."""
        self.listing = asyncio.Lock()
        """Namespaces are listed in turn, as each listing under way holds a few megabytes."""
        self._lacks: dict[str | None, Lack | None] = {}
        self._untrusted: set[tuple[str, str]] = set()
        self._documents: dict[tuple[str, str], Document] = {}
        self._indexed: defaultdict[tuple[str, Hashable], set[tuple[str, str]]] = defaultdict(set)
        self._deleted: BoundedDict[str, int] = BoundedDict(_REMEMBERED_DELETIONS)
        self._listeners: list[Listener] = []

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def get(self, namespace: str, name: str) -> Document | None:
        return self._documents.get((namespace, name))

    def all(self) -> list[Document]:
        return list(self._documents.values())

    def where(self, index: str, key: Hashable) -> list[Document]:
        return [self._documents[name] for name in self._indexed.get((index, key), ())]

    def put(self, document: Document) -> None:
        name, old = name_of(document), self._documents.get(name_of(document))
        newest = version_of(old) if old and name not in self._untrusted else 0
        if version_of(document) > max(newest, self._deleted.get(document["metadata"]["uid"], 0)):
            self.latest_version = max(self.latest_version, version_of(document))
            self._untrusted.discard(name)
            metadata = {key: value for key, value in document["metadata"].items() if key != "managedFields"}
            self._replace(name, old, self.watch.trim(document | {"metadata": metadata}))

    def take(self, document: Document, *, deleted: bool = False) -> None:
        """`put` or `drop`, for a listing or a watch, where one bad object must not stop the others."""
        try:
            (self.drop if deleted else self.put)(document)
        except Exception:
            log.exception("Cannot take in %s/%s of the %s", *name_of(document), self.watch.resource.plural)

    def drop(self, document: Document) -> None:
        """`document` is the object as it was last seen. It may only have left the selector, and so may come back."""
        uid, old = document["metadata"]["uid"], self._documents.get(name_of(document))
        self._deleted[uid] = max(version_of(document), self._deleted.get(uid, 0))
        self.latest_version = max(self.latest_version, version_of(document))
        if old and version_of(old) <= version_of(document):
            self._replace(name_of(document), old, None)

    def has_seen_past(self, document: Document, by_version: int) -> bool:
        """Whether we saw this object change or go later than its version, and no later than `by_version`."""
        cached = self._documents.get(name_of(document))
        seen = version_of(cached) if cached else 0, self._deleted.get(document["metadata"]["uid"], 0)
        return any(version_of(document) < version <= by_version for version in seen)

    def forget_versions(self) -> None:
        """Lets the next state of each object replace the cached one, whatever its version."""
        self._untrusted, self.latest_version = set(self._documents), 0
        self._deleted.clear()
        self._lacks = {scope: lack for scope, lack in self._lacks.items() if lack}

    def drop_unconfirmed(self) -> None:
        """Drops the objects that have not been seen since `forget_versions`."""
        for name in self._untrusted & self._documents.keys():
            self._replace(name, self._documents[name], None)
        self._untrusted = set()

    def note(self, namespace: str, name: str, document: Document | None, asked_with: Document | None) -> None:
        """Takes the answer to a direct read. A "not found" does not remove an object that arrived during the read."""
        if document:
            self.put(document)
        elif asked_with and self.get(namespace, name) is asked_with:
            self.drop(asked_with)

    def was_listed(self, namespace: str | None) -> bool:
        """Whether the latest listing that had a verdict found the kind."""
        return any(self._lacks.get(scope, "absent") is None for scope in (namespace, None))

    def note_lack(self, lack: Lack | None, namespace: str | None = None) -> None:
        """The kind is lacking for as long as it is in any namespace."""
        self._lacks[namespace] = lack
        for document in self.all() if lack == "absent" else ():
            if namespace in (None, name_of(document)[0]):
                self.drop(document)
        lack = next(filter(None, self._lacks.values()), None)
        if lack != self.lack:
            self.lack = lack
            for listener in self._listeners:
                listener(None, None)

    def _replace(self, name: tuple[str, str], old: Document | None, new: Document | None) -> None:
        for index, keys_of in self.watch.indexes.items():
            for key in keys_of(old) if old else ():
                self._indexed[index, key].discard(name)
                if not self._indexed[index, key]:
                    del self._indexed[index, key]
            for key in keys_of(new) if new else ():
                self._indexed[index, key].add(name)
        if new:
            self._documents[name] = new
        else:
            del self._documents[name]
        for listener in self._listeners:
            listener(old, new)
