"""Watches every version of a namespace's jobs and batches, and picks those that are worth storing."""

import json
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import requests

from harness.waiting import until

# Under these keys a new value makes a record worth storing. Under the others, only a new key does.
_TELLING = {"state", "refusal", "action", "result", "enforcer", "cause", "passNumber"}


class _Moment(NamedTuple):
    at: str
    resource: dict
    beside: list[dict]
    traits: set


class History:
    def __init__(self, space):
        self._kube, self._events, self._watching = space.kube, [], True
        self._paths = space.jobs, space.batches

    def __enter__(self):
        for path in self._paths:
            since = self._kube.get(path)["metadata"]["resourceVersion"]
            response = self._kube.request("GET", path, stream=True, watch="true", resourceVersion=since)
            threading.Thread(target=self._follow, args=[response], daemon=True).start()
        return self

    def __exit__(self, *_):
        latest = {_version(resource) for path in self._paths for resource in self._kube.items(path)}
        until(lambda: latest <= {_version(event["object"]) for event in self._events}, "the watches to catch up")
        self._watching = False

    def selection(self, backends, ranks):
        """Few versions that together show the most traits, as the lines that tests/release/stored.py reads."""
        moments, shown, lines = list(self._moments()), set(), {}
        while (best := max(moments, key=lambda moment: len(moment.traits - shown))).traits - shown:
            shown |= best.traits
            moments = [moment for moment in moments if moment.resource is not best.resource]
            beside = [*backends, *best.beside]
            for other in beside:
                lines.setdefault(_version(other), {"resource": other})
            versions = [str(_version(other)) for other in beside]
            lines[_version(best.resource)] = {"at": best.at, "beside": versions, "resource": best.resource}
        for line in lines.values():
            metadata = line["resource"]["metadata"]
            metadata.pop("managedFields", None)
            if metadata["name"] in ranks:
                line["ranks"] = ranks[metadata["name"]]
        return [lines[version] for version in sorted(lines)]

    def _moments(self):
        """One for each write. A write to a batch's job is a moment of that batch."""
        current = {}
        # The API server counts versions across kinds, so this is the order in which they were written.
        for event in sorted(self._events, key=lambda event: _version(event["object"])):
            uid = event["object"]["metadata"]["uid"]
            current[uid] = event["object"]
            if event["type"] == "DELETED":
                del current[uid]
            resource = current.get(next(iter(_owners(event["object"])), uid))
            if resource and "phase" in resource["status"]:
                beside = _needed(resource, current.values())
                yield _Moment(event["at"], resource, beside, set(_traits(resource, beside)))

    def _follow(self, response):
        # A watch breaks when it is idle or the sandbox goes. If that loses a last version, `__exit__` fails.
        with response, suppress(requests.RequestException):
            for line in response.iter_lines(chunk_size=None):
                if not self._watching:
                    return
                self._events.append(json.loads(line) | {"at": datetime.now(UTC).isoformat(timespec="milliseconds")})


def _version(resource):
    return int(resource["metadata"]["resourceVersion"])


def _owners(resource):
    return [owner["uid"] for owner in resource["metadata"].get("ownerReferences", ())]


def _needed(resource, others):
    """A batch's jobs, and the jobs named in `after`."""
    after = resource["spec"].get("template", resource["spec"]).get("after", ())
    return [o for o in others if resource["metadata"]["uid"] in _owners(o) or o["metadata"]["name"] in after]


def _traits(resource, beside):
    """What makes a record differ from others, for code that has to go on from it."""
    kind, status = resource["kind"], resource["status"]
    yield kind, status["phase"], *sorted(c["type"] for c in status["conditions"] if c["status"] == "True")
    yield from ((kind, escalation["id"].partition(":")[0]) for escalation in status.get("escalations", ()))
    yield from _keys((kind,), status)
    if kind == "DispatchJob":
        for submission in status.get("submissions", ())[-1:]:
            attempt = submission["attempts"][-1]
            yield status["phase"], attempt["state"]
            yield from ((status["phase"], key) for key in {*submission, *attempt} & {"memory", "digest", "reruns"})
    else:
        tasks = status.get("tasks", {})
        yield status["phase"], bool(tasks.get("succeeded")), bool(tasks.get("unsubmitted")), "stoppedBy" in status
        for job in (job["status"] for job in beside if _owners(job)):
            yield status["phase"], job.get("phase") == "Running", "S" in "".join(job.get("reports", ()))
        yield bool(tasks.get("succeeded")), bool(tasks.get("active")), "retriedAtPass" in status


def _keys(path, value):
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _keys((*path, key), item)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(path, item)
    elif path[-1] in _TELLING:
        yield *path, value
