"""An API server in memory: versions, finalizers, merge patches, preconditions and watches."""

import itertools
from typing import get_args

from dispatch_operator.api.vocabulary import AnswerAction
from dispatch_operator.kube.api import ApiError

BATCHES, JOBS = "dispatchbatches", "dispatchjobs"


def merged(document, patch):
    result = dict(document)
    for key, value in patch.items():
        result[key] = merged(document.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}


class Server:
    """Documents are replaced, never changed, so caches may share them."""

    def __init__(self):
        self.objects = {BATCHES: {}, JOBS: {}}
        self.events = {}
        self.watchers = []
        """Each is called with the kind, the old document and the new one."""
        self._numbers = itertools.count(1)

    def handle(self, method, path, body=None):
        kind, name, *_ = [*path.partition("/namespaces/team/")[2].split("/"), None]
        if kind == "events":
            return self.events.setdefault(body["metadata"]["name"], body)
        if method == "GET":
            return self.objects[kind].get(name)
        if method == "POST":
            return self.create(kind, body)
        if (old := self.objects[kind].get(name)) is None:
            raise ApiError(404, f"{name} not found")
        expected = body.get("preconditions") or body["metadata"]
        if any(expected.get(key) not in (None, old["metadata"][key]) for key in ("uid", "resourceVersion")):
            raise ApiError(409, f"{name} has been modified")
        if method == "PUT":
            return self._store(kind, old, old | {"status": body["status"]})
        return self.delete(kind, name) if method == "DELETE" else self.patch(kind, name, body)

    def create(self, kind, document):
        if (name := document["metadata"]["name"]) in self.objects[kind]:
            raise ApiError(409, f"{name} already exists")
        own = {"namespace": "team", "uid": f"uid-{next(self._numbers)}", "generation": 1}
        return self._store(kind, None, document | {"metadata": document["metadata"] | own})

    def patch(self, kind, name, patch):
        old = self.objects[kind][name]
        new = merged(old, patch)
        if kind == JOBS and any(a["action"] not in get_args(AnswerAction) for a in new["spec"].get("answers", ())):
            raise ApiError(422, "spec.answers: unsupported action")
        changed = new["spec"] != old["spec"] or "deletionTimestamp" in patch.get("metadata", ())
        return self._store(
            kind, old, merged(new, {"metadata": {"generation": old["metadata"]["generation"] + changed}})
        )

    def delete(self, kind, name, force=False):
        metadata = {"deletionTimestamp": "2030-01-01T00:00:00Z"} | ({"finalizers": []} if force else {})
        return self.patch(kind, name, {"metadata": metadata})

    def _store(self, kind, old, new):
        metadata = new["metadata"] | {"resourceVersion": str(next(self._numbers))}
        new = self.objects[kind][metadata["name"]] = new | {"metadata": metadata}
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        if gone:
            del self.objects[kind][metadata["name"]]
        for watcher in list(self.watchers):
            watcher(kind, *((new, None) if gone else (old, new)))
        return new
