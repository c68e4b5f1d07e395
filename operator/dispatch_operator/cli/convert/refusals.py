"""Asks the planner about a converted manifest, so that no converter needs its own list of what a backend accepts."""

from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.api.plan import Refusal
from dispatch_operator.client.manifests import top_level
from dispatch_operator.client.manifests.drafts import Draft, PlanInputs
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.job.inputs import read_spec
from dispatch_operator.kube.resources import Document

# A backend that is not built in is assumed to be a Slurm with every feature. `plan` checks the real one.
_SLURM = {"local": True, "directory": "/", "site": {"gpus": True, "arrays": True}}


def refusal(document: Document) -> str | None:
    if problem := top_level.first_problem(Manifest("the manifest", document)):
        return problem
    read = read_batch_spec if document["kind"] == "DispatchBatch" else read_spec
    draft = Draft("the manifest", "default", None, read(document["spec"]))
    backend = {"spec": {"adapter": "slurm", "settings": _SLURM, "namespaces": [draft.namespace]}}
    offered = {draft.backend: backend} if draft.backend and draft.backend not in RESERVED_NAMES else {}
    result = PlanInputs(offered).plan(draft)
    return result.message if isinstance(result, Refusal) else None
