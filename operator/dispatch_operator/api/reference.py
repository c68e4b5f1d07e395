"""The reference page and the editors' JSON Schemas, from the same models as the CRDs.

`python -m dispatch_operator.api.reference CHECKOUT` writes them out.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dispatch_operator.api.crds import STATUS_MODELS, crds
from dispatch_operator.api.names import API_VERSION, GROUP, VERSION
from dispatch_operator.api.schema import KEEP_UNKNOWN, Schema, structural

_HEAD = f"""# Reference

Every field of `{API_VERSION}`, generated from the models. `kubectl explain` shows the same.
Durations are Go-style (`90s`, `1h30m`), and quantities Kubernetes-style (`500m`, `4Gi`).

For completion and checks in an editor, put this line at the top of a manifest, with the path to `schemas/`:

```
# yaml-language-server: $schema=schemas/dispatchjob_{VERSION}.json
```
"""
# Fields that repeat what another part of the page lists.
_SAME_AS = {
    "DispatchBatch.spec.template": "DispatchJob `spec`",
    "DispatchBatch.status.plan.rules": "a job's plan",
    "DispatchBatch.status.plan.resolved": "a job's plan",
    "DispatchBatch.status.plan.fallbacks": "a job's plan",
    "DispatchJob.spec.fallbacks[].resources": "`spec.resources`",
    "DispatchJob.spec.fallbacks[].kubeflow": "`spec.kubeflow`",
    "DispatchJob.spec.fallbacks[].slurm": "`spec.slurm`",
    "DispatchJob.status.plan.fallbacks[].resolved": "`status.plan.resolved`",
    "DispatchJob.status.submissions[].resolved.resources": "`spec.resources`",
    "DispatchJob.status.plan.rules[].rule": "`spec.policy.rules[]`",
    "DispatchJob.status.plan.rules[].effective": "`spec.policy.rules[]`",
}


def files() -> dict[str, str]:
    schemas = {crd["spec"]["names"]["kind"]: crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] for crd in crds()}
    made = {"docs/reference.md": _HEAD + "".join(_section(kind, schema) for kind, schema in schemas.items())}
    for kind, schema in schemas.items():
        made[f"schemas/{kind.lower()}_{VERSION}.json"] = json.dumps(_for_editors(kind, schema), indent=1) + "\n"
    return made


def _section(kind: str, schema: Schema) -> str:
    text = f"\n## {kind}\n\n{schema['description']}\n"
    # The CRD leaves the enums out of status, but a reader wants them.
    for part, fields in (("spec", schema["properties"]["spec"]), ("status", structural(STATUS_MODELS[kind]))):
        rows = "".join(_rows(fields, f"{kind}.{part}"))
        text += f"\n| `{part}.` | Type | Meaning |\n|---|---|---|\n{rows}"
    return text


def _rows(schema: Schema, path: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        whole = f"{path}.{name}"
        same = f" Its fields are as in {_SAME_AS[whole]}." if whole in _SAME_AS else ""
        required = " Required." if name in schema.get("required", ()) and ".spec" in path else ""
        meaning = f"{field['description']}{required}{same}".replace("|", "\\|").replace("<", "&lt;")
        yield f"| `{whole.split('.', 2)[2]}` | {_type(field)} | {meaning} |\n"
        if not same:
            yield from _rows(field["items"], f"{whole}[]") if "items" in field else _rows(field, whole)


def _type(field: Schema) -> str:
    if "enum" in field:
        return " or ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    return "time" if field.get("format") == "date-time" else str(field.get("type", "string or number"))


def _for_editors(kind: str, schema: Schema) -> Schema:
    properties = {
        "apiVersion": {"const": API_VERSION},
        "kind": {"const": kind},
        "metadata": {"type": "object"},
        "spec": _plain(schema["properties"]["spec"]),
        "status": {"type": "object"},
    }
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"{kind}.{GROUP}"}
    required = ["apiVersion", "kind", "metadata", "spec"]
    return about | {"type": "object", "required": required, "properties": properties, "additionalProperties": False}


def _plain(schema: Schema) -> Schema:
    """Without Kubernetes' extensions, and closed, so that an editor marks a misspelt field."""
    plain: dict[str, Any] = {key: value for key, value in schema.items() if not key.startswith("x-kubernetes-")}
    if "type" not in plain:
        plain["type"] = ["string", "number" if schema.get(KEEP_UNKNOWN) else "integer"]
    for key in plain.keys() & {"items", "additionalProperties"}:
        plain[key] = _plain(plain[key])
    if "properties" in plain:
        plain["properties"] = {name: _plain(field) for name, field in plain["properties"].items()}
        plain["additionalProperties"] = False
    return plain


if __name__ == "__main__":
    for name, text in files().items():
        (Path(sys.argv[1]) / name).write_text(text)
