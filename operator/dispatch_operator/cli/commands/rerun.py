"""`rerun`: prints a finished job as the manifest of a new one. A submitted spec is frozen, so edits go in the copy."""

import copy
import re
from collections.abc import Iterator
from itertools import count
from typing import Annotated, Literal

import typer

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import API_VERSION, GROUP
from dispatch_operator.api.text import LONGEST_NAME
from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import CommandError, print_document, print_json, print_stderr
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests import documents
from dispatch_operator.client.subjects import StoredJob, fetch_job, find_job
from dispatch_operator.core.job.record import has_started
from dispatch_operator.core.plan.limits import depth_problem
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import Document

commands = typer.Typer()

# Labels and annotations by which tools track their objects. If the new job kept them, the tool could prune it.
_TRACKING_KEYS = (
    f"{GROUP}/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "applyset.kubernetes.io/",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
)


@commands.command()
def rerun(
    job: options.JobName,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NEW", help="The new job's name. Default: NAME-rerun-1, or the next."),
    ] = None,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Resume from no checkpoint.")] = False,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", help="The manifest's format.")] = "yaml",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Print a finished job as a new one that resumes from its checkpoint."""
    old_name, chosen = options.job_name(job), None if name is None else options.object_name(name, "--name")
    connection = Connection(namespace, context, kubeconfig)

    async def build(api: Api) -> Document:
        old = await fetch_job(api, connection.namespace, old_name)
        if old.result is None:
            raise CommandError(f"{old} has not finished; wait for it, or first run: kubectl dispatch cancel {old_name}")
        if problem := depth_problem(old.spec, "spec"):
            raise CommandError(f"{old} cannot be copied: {problem}")
        made = manifest(old, await _free_name(api, old, chosen), from_scratch=from_scratch)
        await _warn_of_prerequisites(api, old)
        return made

    if output == "json":
        print_json(connection.run(build))
    else:
        print_document(documents.dump(connection.run(build)))


def manifest(old: StoredJob, name: str, *, from_scratch: bool) -> Document:
    metadata: Document = {"name": name, "namespace": old.ref.namespace}
    for field in ("labels", "annotations"):
        entries = old.document["metadata"].get(field) or {}
        if kept := {key: value for key, value in entries.items() if not key.startswith(_TRACKING_KEYS)}:
            metadata[field] = kept
    spec = {key: copy.deepcopy(value) for key, value in old.spec.items() if key not in JobSpec.EDITABLE}
    checkpoint = spec.get("checkpoint")
    if from_scratch:
        (checkpoint or {}).pop("resumeFrom", None)
    elif checkpoint is None:
        print_stderr(f"note: {old} kept no checkpoint, so the new job starts from the beginning")
    elif checkpoint.get("mode") == "shared":
        print_stderr(f"note: the new job gets an empty shared checkpoint folder; that of {old} is named {old.ref.uid}")
    elif has_started(old.record):
        checkpoint["resumeFrom"] = old.ref.uid
        if old.record.checkpoint_warning:
            print_stderr(f"warning: {old} was not seen to use its checkpoint; if it has none, add --from-scratch")
    elif not old.can_read("executions", "folded"):
        # If this guess is wrong, the new job fails to resume. The other guess would silently lose the work done.
        checkpoint["resumeFrom"] = old.ref.uid
        print_stderr(f"warning: the executions of {old} cannot be read; if it never started, add --from-scratch")
    else:
        print_stderr(f"note: {old} never started, so the new job starts where it would have")
    return {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": metadata, "spec": spec}


def rerun_names(name: str) -> Iterator[str]:
    earlier = re.fullmatch(r"(.+)-rerun-([0-9]{1,9})", name)
    stem, first = (earlier[1], int(earlier[2]) + 1) if earlier else (name, 1)
    for suffix in (f"-rerun-{number}" for number in count(first)):
        yield stem[: LONGEST_NAME - len(suffix)].rstrip("-.") + suffix


async def _free_name(api: Api, old: StoredJob, chosen: str | None) -> str:
    for name in [chosen] if chosen else rerun_names(old.ref.name):
        if await find_job(api, old.ref.namespace, name) is None:
            return name
    raise CommandError(f"the name {chosen} is taken in the namespace {old.ref.namespace}; choose another")


async def _warn_of_prerequisites(api: Api, old: StoredJob) -> None:
    for name in old.spec.get("after") or ():
        other = await find_job(api, old.ref.namespace, name)
        if other is None:
            print_stderr(f"warning: spec.after names {name}, which is gone; the new job would wait for it")
        elif other.result not in (None, "succeeded"):
            print_stderr(f"warning: spec.after names {name}, which did not succeed; the new job would fail at once")
