"""The jobs and batches that releases really wrote. `python -m capture` in e2e/ stores them, a folder for each format.

A file has one version of one resource on each line. The lines that have a time are the ones that tests start from.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

FORMATS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@dataclass(frozen=True)
class Snapshot:
    file: Path
    at: datetime
    resource: dict
    beside: list[dict]
    """What it needs, as that was at the time: a batch's jobs, the jobs in `after`, the DispatchBackend."""
    ranks: list[str]
    """Where the record has a digest, the UID of each rank's object."""

    @property
    def name(self):
        return self.resource["metadata"]["name"]

    @property
    def status(self):
        return self.resource["status"]

    def __str__(self):
        return f"{self.file.parent.name}-{label(self.resource)}"


def label(resource):
    metadata = resource["metadata"]
    return f"{metadata['name']}-{resource.get('status', {}).get('phase')}-{metadata['resourceVersion']}"


def _snapshots(file):
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    versions = {line["resource"]["metadata"]["resourceVersion"]: line["resource"] for line in lines}
    for line in lines:
        if "at" in line:
            beside = [versions[version] for version in line["beside"]]
            yield Snapshot(file, datetime.fromisoformat(line["at"]), line["resource"], beside, line.get("ranks", []))


SNAPSHOTS = [snapshot for folder in FORMATS for file in sorted(folder.glob("*.jsonl")) for snapshot in _snapshots(file)]
RESOURCES = list({(s.file, label(r)): r for s in SNAPSHOTS for r in (*s.beside, s.resource)}.values())


def differences(stored, now, path=""):
    """What is lost or changed. A field that was added is neither."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return [fault for key in stored for fault in differences(stored[key], now.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [fault for i in range(len(stored)) for fault in differences(stored[i], now[i], f"{path}[{i}]")]
    return [] if stored == now else [f"{path}: {stored!r} became {now!r}"]
