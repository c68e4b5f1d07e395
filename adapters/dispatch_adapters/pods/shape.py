"""Checks that `spec.pod` is shaped like a PodTemplateSpec, which the CRD cannot see."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from dispatch_operator.api.reading import models_in, nearest


def misshapen(template: dict[str, Any]) -> Iterator[str]:
    """Misspelt fields and wrong shapes. Values are left to the API server."""
    # Imported late: it takes seconds, and most jobs have no template.
    from kubernetes.client import V1PodTemplateSpec

    return _misshapen(template, V1PodTemplateSpec, "spec.pod")


def _misshapen(value: Any, annotation: Any, path: str) -> Iterator[str]:
    shape = next(arg for arg in get_args(annotation) if arg is not type(None)) if _optional(annotation) else annotation
    model = next(models_in(shape), None)
    if get_origin(shape) is list:
        if not isinstance(value, list):
            yield f"{path}: must be a list"
            return
        for index, item in enumerate(value):
            yield from _misshapen(item, get_args(shape)[0], f"{path}[{index}]")
    elif model or get_origin(shape) is dict:
        if not isinstance(value, dict):
            yield f"{path}: must be a mapping"
        elif model:
            yield from _misshapen_fields(value, model, path)
        elif path.endswith((".labels", ".annotations", ".nodeSelector")):
            yield from (
                f"{path}.{k}: must be a string; put it in quotes" for k in value if not isinstance(value[k], str)
            )
    elif isinstance(value, dict | list) and shape is not object:
        yield f"{path}: must be a single value"


def _misshapen_fields(value: dict[str, Any], model: type[BaseModel], path: str) -> Iterator[str]:
    fields = {field.serialization_alias or name: field for name, field in model.model_fields.items()}
    for key, item in value.items():
        if key in fields:
            yield from _misshapen(item, fields[key].annotation, f"{path}.{key}")
        else:
            yield f"{path}.{key}: no such field; {nearest(str(key), fields)}"
    if "name" in fields and fields["name"].is_required() and "name" not in value:
        yield f"{path}.name: is required; add it"


def _optional(annotation: Any) -> bool:
    return type(None) in get_args(annotation)
