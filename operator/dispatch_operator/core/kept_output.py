"""The ConfigMap in which the end of each rank's output outlasts its pod: its name, its keys, and what fits into it."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from dispatch_operator.api import names
from dispatch_operator.api.history import Execution
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.core.identity import job_stem
from dispatch_operator.core.ownership import reference_to
from dispatch_operator.core.port import TAIL_BYTES, JobRef

JOB_BYTES = MEBIBYTE
BATCH_JOB_BYTES = MEBIBYTE // 4
MAX_BATCH_JOBS = 100
BATCH_UID_LABEL = f"{names.GROUP}/batch-uid"
_COMPLETE = f"{names.GROUP}/complete"
_METADATA_BYTES = 4096
_LEAST_BYTES = 2048


def name_for(job: JobRef) -> str:
    return f"{job_stem(job)}-output"


def key_for(execution: str, rank: int) -> str:
    return f"{execution}.{rank}"


def blamed_ranks(execution: Execution) -> list[int]:
    """The rank at fault, and then the suspects."""
    loss = execution.provisional or execution
    return [*([] if loss.rank is None else [loss.rank]), *(suspect.rank for suspect in loss.suspects)]


@dataclass
class KeptOutput:
    texts: dict[str, bytes] = field(default_factory=dict)
    """By `key_for`."""
    complete: set[str] = field(default_factory=set)
    """The executions whose ranks had all ended, or were out of reach, when they were read."""

    @classmethod
    def from_document(cls, config_map: Mapping[str, Any]) -> Self:
        texts = {key: text.encode() for key, text in config_map.get("data", {}).items()}
        texts |= {key: base64.b64decode(text) for key, text in config_map.get("binaryData", {}).items()}
        return cls(texts, set(config_map["metadata"].get("annotations", {}).get(_COMPLETE, "").split()))

    def document(self, job: JobRef, batch: JobRef | None) -> dict[str, Any]:
        labels = {names.JOB_LABEL: names.job_label(job.name), names.UID_LABEL: job.uid}
        metadata = {
            "name": name_for(job),
            "labels": labels | ({BATCH_UID_LABEL: batch.uid} if batch else {}),
            "annotations": {_COMPLETE: " ".join(sorted(self.complete))},
            "ownerReferences": [reference_to(job) | {"controller": True}],
        }
        data, binary = {}, {}
        for key, raw in self.texts.items():
            # JSON takes six bytes for a control character, which could make the request too large.
            if len(json.dumps(text := raw.decode(errors="ignore"))) <= 2 * len(raw) + 2:
                data[key] = text
            else:
                binary[key] = base64.b64encode(raw).decode()
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data, "binaryData": binary}

    def fit(self, executions: Sequence[Execution], limit: int) -> None:
        """Drops all other executions, and cuts the texts from their start until they fit.

        Every rank gets a little. The rest goes to the ranks at fault, then to the suspects, and then to the others.
        """
        ids = {execution.id for execution in executions}
        texts = {key: text[-TAIL_BYTES:] for key, text in self.texts.items() if key.rpartition(".")[0] in ids}
        blamed = [[key_for(execution.id, rank) for rank in blamed_ranks(execution)] for execution in executions]
        first, suspects = {key for keys in blamed for key in keys[:1]}, {key for keys in blamed for key in keys}
        sizes = dict.fromkeys(texts, 0)
        room = limit - _METADATA_BYTES - sum(map(len, texts))
        room -= _share(min(room // 5, _LEAST_BYTES * len(texts)), set(texts), texts, sizes)
        for keys in (first, suspects, set(texts)):
            room -= _share(room, keys & texts.keys(), texts, sizes)
        self.texts = {key: text[len(text) - sizes[key] :] for key, text in texts.items()}
        self.complete &= ids


def _share(room: int, keys: set[str], texts: Mapping[str, bytes], sizes: dict[str, int]) -> int:
    """Adds equal shares to `sizes`, and returns their sum. What a short text does not need goes to the longer ones."""
    left = room
    for index, key in enumerate(sorted(keys, key=lambda key: (len(texts[key]) - sizes[key], key))):
        more = min(len(texts[key]) - sizes[key], left // (len(keys) - index))
        sizes[key] += more
        left -= more
    return room - left
