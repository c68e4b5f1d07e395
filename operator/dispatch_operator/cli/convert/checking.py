"""Asks the planner about a converted manifest, so that no converter keeps a list of what a backend takes."""

from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.api.plan import Refusal
from dispatch_operator.cli import envelope
from dispatch_operator.cli.convert.target import Target
from dispatch_operator.cli.files import Manifest
from dispatch_operator.cli.surroundings import Draft, Surroundings
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.job.inputs import read_spec
from dispatch_operator.kube.resources import Document

# Any other backend is taken for a Slurm that offers everything. `plan` checks the real one.
_SLURM = {"local": True, "directory": "/", "site": {"gpus": True, "arrays": True}}


def refusal(document: Document) -> str | None:
    if fault := envelope.fault(Manifest("the manifest", document)):
        return fault
    read = read_batch_spec if document["kind"] == "DispatchBatch" else read_spec
    draft = Draft("the manifest", "default", None, read(document["spec"]))
    backend = {"spec": {"adapter": "slurm", "settings": _SLURM, "namespaces": [draft.namespace]}}
    offered = {draft.backend: backend} if draft.backend and draft.backend not in RESERVED_NAMES else {}
    verdict = Surroundings(offered).plan(draft)
    return verdict.message if isinstance(verdict, Refusal) else None


def option_refusal(target: Target, option: str) -> str | None:
    """Why the Slurm backend would not pass this option on to sbatch."""
    slurm = {"launcher": "none", "options": [option]}
    job = {"backend": "slurm", "command": ["true"], "slurm": slurm, "resources": target.section("resources")}
    message = refusal(Target({"name": "probe"}, job).document()) or ""
    path, _, why = message.partition(": ")
    return why.partition("; choose from")[0] if path.startswith("spec.slurm.options") else None
