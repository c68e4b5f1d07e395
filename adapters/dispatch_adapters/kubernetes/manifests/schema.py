"""Checks `spec.pod` against the schema of a PodTemplateSpec, which our CRD does not do."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dispatch_operator.api.reading import models_in, nearest

_EXPECTED = {
    str: "a string; put it in quotes",
    int: "a whole number, without quotes",
    bool: "true or false, without quotes",
}
# The client's models call a quantity a string, but the API server takes a number too.
_QUANTITY_MAPS = (".limits", ".requests", ".overhead")
_QUANTITIES = (".sizeLimit", ".divisor")


def schema_errors(template: dict[str, Any]) -> Iterator[str]:
    """Misspelt fields, missing merge keys and wrong types. Values are left to the API server."""
    # Imported here because the import takes seconds, and most jobs have no template.
    from kubernetes.client import V1PodTemplateSpec

    return _value_errors(template, V1PodTemplateSpec, "spec.pod")


def _value_errors(value: Any, annotation: Any, path: str) -> Iterator[str]:
    shape, origin, model, entry = _analyse(annotation)
    if origin is list:
        if not isinstance(value, list):
            yield f"{path}: must be a list"
            return
        for index, item in enumerate(value):
            yield from _value_errors(item, entry, f"{path}[{index}]")
    elif model or origin is dict:
        if not isinstance(value, dict):
            yield f"{path}: must be a mapping"
        elif model:
            yield from _field_errors(value, model, path)
        else:
            entries = Any if path.endswith(_QUANTITY_MAPS) else entry
            for key, item in value.items():
                yield from _value_errors(item, entries, f"{path}.{key}")
    elif isinstance(value, dict | list):
        yield f"{path}: must be a single value"
    elif shape in _EXPECTED and type(value) is not shape and not path.endswith(_QUANTITIES):
        yield f"{path}: must be {_EXPECTED[shape]}"


def _field_errors(value: dict[str, Any], model: type[BaseModel], path: str) -> Iterator[str]:
    fields = _fields(model)
    for key, item in value.items():
        if key in fields:
            yield from _value_errors(item, fields[key].annotation, f"{path}.{key}")
        else:
            yield f"{path}.{key[:80]}: no such field; {nearest(key, fields)}"
    for key in ("name", "mountPath"):
        if key in fields and fields[key].is_required() and key not in value:
            yield f"{path}.{key}: is required; add it"


@cache
def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.serialization_alias or name: field for name, field in model.model_fields.items()}


@cache
def _analyse(annotation: Any) -> tuple[Any, Any, type[BaseModel] | None, Any]:
    """The type without its Optional and Annotated, its container, the model in it, and the type of its entries."""
    while get_origin(annotation) is Annotated or type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    return annotation, get_origin(annotation), next(models_in(annotation), None), (Any, *get_args(annotation))[-1]
