"""Keeps an uploaded folder for as long as any job or batch names it, by making each an owner of its ConfigMap."""

import json
import logging
from datetime import datetime, timedelta
from functools import partial
from http import HTTPStatus

from dispatch_operator.api.after import BATCH, JOB
from dispatch_operator.api.text import is_object_name
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.backends import Wake
from dispatch_operator.controller.batch.store import BATCH_WATCH
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.compression import decompress, is_true
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.store import key_of
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.ownership import is_owned_by, reference_to
from dispatch_operator.core.port import JobKey, JobRef
from dispatch_operator.core.uploads import LABEL
from dispatch_operator.kube.api import MERGE_PATCH, ApiError
from dispatch_operator.kube.cache import Cache
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import CONFIG_MAPS, Document

log = logging.getLogger(__name__)

_WITHOUT_DATA = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_FIRST_WAIT, _LONGEST_WAIT = timedelta(seconds=2), timedelta(minutes=5)


class UploadKeeper:
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._api = cluster.api
        self._wake = wake
        self._caches: dict[Kind, Cache] = {JOB: cluster.cache(JOB_WATCH), BATCH: cluster.cache(BATCH_WATCH)}
        for kind, cache in self._caches.items():
            cache.listen(partial(self._changed, kind))

    async def keep(self, key: JobKey) -> datetime | None:
        """Returns when to look again for a ConfigMap that is not there yet. It may be applied after its job."""
        waits = []
        for kind, cache in self._caches.items():
            for document in map(decompress, cache.where("key", key)):
                name, metadata = _config_map_of(kind, document), document["metadata"]
                if name is None or "deletionTimestamp" in metadata or owning_batch(document):
                    continue
                if not await self._add_owner(name, kind, metadata) and not is_true(document, "Settled"):
                    age = now() - datetime.fromisoformat(metadata["creationTimestamp"])
                    waits.append(min(max(age, _FIRST_WAIT), _LONGEST_WAIT))
        return now() + min(waits) if waits else None

    async def hand_over(self, leaving: JobRef) -> None:
        """Call before deleting a job or a batch, since the queue may not have got to others that name its upload."""
        cached = self._caches[leaving.kind].get(leaving.namespace, leaving.name)
        if not (cached and (name := _config_map_of(leaving.kind, cached))):
            return
        for kind, cache in self._caches.items():
            near = [one for one in cache.all() if one["metadata"]["namespace"] == leaving.namespace]
            sharing = [one for one in near if _config_map_of(kind, one) == name]
            for other in (decompress(one) for one in sharing if not (owning_batch(one) or is_true(one, "Settled"))):
                if "deletionTimestamp" not in other["metadata"]:
                    await self._add_owner(name, kind, other["metadata"])

    async def _add_owner(self, name: str, kind: Kind, its_metadata: Document) -> bool:
        """Returns whether the ConfigMap exists."""
        owner = JobRef(its_metadata["namespace"], its_metadata["name"], its_metadata["uid"], kind)
        path = CONFIG_MAPS.path(owner.namespace, name)
        try:
            config_map = json.loads(await self._api.send("GET", path, None, _WITHOUT_DATA, {}))
            metadata = config_map["metadata"]
            if LABEL in metadata.get("labels", {}) and not is_owned_by(owner, config_map):
                owners = [*metadata.get("ownerReferences", ()), reference_to(owner)]
                patch = {"resourceVersion": metadata["resourceVersion"], "ownerReferences": owners}
                await self._api.send(
                    "PATCH", path, {"metadata": patch}, _WITHOUT_DATA | {"Content-Type": MERGE_PATCH}, {}
                )
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            log.warning("%s/%s cannot keep its upload %s: %s", owner.namespace, owner.name, name, error)
        return True

    def _changed(self, kind: Kind, old: Document | None, new: Document | None) -> None:
        if new is None or owning_batch(new):
            return
        if (old is None or _identity(old) != _identity(new)) and _config_map_of(kind, new):
            self._wake(key_of(new))


def _identity(cached: Document) -> tuple[object, ...]:
    """What a write of status leaves as it is."""
    return cached["metadata"]["uid"], cached.get("compressed"), cached["spec"].get("upload")


def _config_map_of(kind: Kind, document: Document) -> str | None:
    """The CRD has checked the types, but nothing has checked the name."""
    spec = document["spec"].get("template", {}) if kind == BATCH else document["spec"]
    name = spec.get("upload", {}).get("configMap")
    return name if name and is_object_name(name) else None
