"""Turns a model into the structural schema that a CRD takes."""

import json
from typing import Any, cast

from pydantic import BaseModel

Schema = dict[str, Any]

KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
# Ranges and formats are left to the planner, whose refusal names the fix. Defaults are the planner's too.
_SHAPE = ("type", "format", "required")
_LIMITS = ("enum", "maxLength", "maxItems", "maxProperties")


def structural(model: type[BaseModel], *, limits: bool = True) -> Schema:
    """The server keeps unknown fields: in a spec the planner then names the typo, and in status none is lost."""
    kept = _SHAPE + _LIMITS if limits else _SHAPE
    root = model.model_json_schema()
    definitions = root.get("$defs", {})

    def convert(node: Schema, keep_unknown: bool) -> Schema:
        if "anyOf" in node:
            (present,) = (option for option in node["anyOf"] if option.get("type") != "null")
            node = present | node
        if "$ref" in node:
            node = definitions[node["$ref"].rpartition("/")[2]] | node
        schema = {key: value for key, value in node.items() if key in kept or key.startswith("x-kubernetes-")}
        if "description" in node:
            schema["description"] = _description(node)
        if "items" in node:
            # Entries of a list-map stay editable after planning, when only the server can refuse a typo.
            schema["items"] = convert(node["items"], keep_unknown and "x-kubernetes-list-type" not in node)
        if "properties" in node:
            schema["properties"] = {k: convert(v, keep_unknown) for k, v in node["properties"].items()}
        values = node.get("additionalProperties")
        if isinstance(values, dict):
            schema["additionalProperties"] = convert(values, keep_unknown)
        elif values or (keep_unknown and "properties" in node):
            schema[KEEP_UNKNOWN] = True
        return schema

    # Through JSON, so that no two parts share a list, which YAML would write as an alias.
    return cast(Schema, json.loads(json.dumps(convert(root, True))))


def _description(node: Schema) -> str:
    text = " ".join(node["description"].split())
    default = node.get("default")
    if default in (None, False, "", -1) or isinstance(default, dict):
        return text
    return f"{text} Default: {default if isinstance(default, str) else json.dumps(default)}."
