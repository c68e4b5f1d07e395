"""Writes the backends' defaults into a batch's jobs as the plan found them, since they may change while it runs."""

from collections.abc import Mapping
from typing import Any

_DEFAULTED: dict[str, object] = {"resources": {}, "queue": "", "timeLimit": ""}
"""The fields that a backend has defaults for, and how a fallback says that it takes nothing from the spec."""


def pinned(spec: Mapping[str, Any], plan: Mapping[str, Any]) -> dict[str, Any]:
    """Takes both as they are stored, so that it works on the plan of any release."""
    resolved = plan.get("resolved", {})
    pins = {field: resolved[field] for field in _DEFAULTED if field in resolved}
    if "fallbacks" in spec:
        pairs = zip(spec["fallbacks"], plan.get("fallbacks", ()), strict=False)
        pins["fallbacks"] = [_pinned_fallback(fallback, planned.get("resolved", {})) for fallback, planned in pairs]
    return {**spec, **pins}


def _pinned_fallback(fallback: Mapping[str, Any], resolved: Mapping[str, Any]) -> dict[str, Any]:
    """One that names a backend gets every field, or it would inherit the defaults of the first backend."""
    fields = [field for field in _DEFAULTED if field in fallback or "backend" in fallback]
    return {**fallback, **{field: resolved.get(field, _DEFAULTED[field]) for field in fields}}
