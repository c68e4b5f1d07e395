"""Merges a user's pod template into ours as kubectl would: mappings by key, and lists by name."""

import json
from typing import Any

_MERGE_KEYS = {"volumeMounts": "mountPath"}
_UNMERGED_LISTS = ("command",)
_as_text = json.JSONEncoder(sort_keys=True).encode


def merge(ours: Any, theirs: Any, path: str, conflicts: list[str]) -> Any:
    """Where the two give different values, ours is kept, and the path is added to `conflicts`."""
    field = path.rpartition(".")[2]
    if isinstance(ours, dict) and isinstance(theirs, dict):
        both = {key: merge(ours[key], theirs[key], f"{path}.{key}", conflicts) for key in ours if key in theirs}
        return ours | theirs | both
    if isinstance(ours, list) and isinstance(theirs, list) and field not in _UNMERGED_LISTS:
        return _merge_lists(ours, theirs, _MERGE_KEYS.get(field, "name"), path, conflicts)
    if str(ours) != str(theirs):
        conflicts.append(path)
    return ours


def _merge_lists(ours: list[Any], theirs: list[Any], key: str, path: str, conflicts: list[str]) -> list[Any]:
    merged, present = list(ours), set(map(_as_text, ours))
    position = {item[key]: index for index, item in enumerate(ours) if isinstance(item, dict) and key in item}
    for item in theirs:
        if isinstance(item, dict) and (index := position.get(item.get(key))) is not None:
            # An env entry or a volume can have only one source, so the user may not add keys to one of ours.
            if not path.endswith(".containers") and item.keys() - ours[index].keys():
                conflicts.append(f"{path}[{item[key]}]")
            merged[index] = merge(ours[index], item, f"{path}[{item[key]}]", conflicts)
        elif (text := _as_text(item)) not in present:
            present.add(text)
            merged.append(item)
    return merged
