"""Checks `spec.pod` against the schema of a PodTemplateSpec, which our CRD does not do."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel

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
    shape = _unwrap(annotation)
    model = next(models_in(shape), None)
    if get_origin(shape) is list:
        if not isinstance(value, list):
            yield f"{path}: must be a list"
            return
        for index, item in enumerate(value):
            yield from _value_errors(item, get_args(shape)[0], f"{path}[{index}]")
    elif model or get_origin(shape) is dict:
        if not isinstance(value, dict):
            yield f"{path}: must be a mapping"
        elif model:
            yield from _field_errors(value, model, path)
        else:
            entries = Any if path.endswith(_QUANTITY_MAPS) else get_args(shape)[1]
            for key, item in value.items():
                yield from _value_errors(item, entries, f"{path}.{key}")
    elif isinstance(value, dict | list):
        yield f"{path}: must be a single value"
    elif shape in _EXPECTED and type(value) is not shape and not path.endswith(_QUANTITIES):
        yield f"{path}: must be {_EXPECTED[shape]}"


def _field_errors(value: dict[str, Any], model: type[BaseModel], path: str) -> Iterator[str]:
    fields = {field.serialization_alias or name: field for name, field in model.model_fields.items()}
    for key, item in value.items():
        if key in fields:
            yield from _value_errors(item, fields[key].annotation, f"{path}.{key}")
        else:
            yield f"{path}.{key[:80]}: no such field; {nearest(key, fields)}"
    for key in ("name", "mountPath"):
        if key in fields and fields[key].is_required() and key not in value:
            yield f"{path}.{key}: is required; add it"


def _unwrap(annotation: Any) -> Any:
    """The type without its Optional and Annotated."""
    while get_origin(annotation) is Annotated or type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    return annotation
