"""The plain pod of one rank, and the Service that lets ranks find each other."""

from dispatch_adapters.pods import kueue, placement
from dispatch_adapters.pods.merge import merge
from dispatch_adapters.pods.signals import MAIN
from dispatch_adapters.pods.template import Seat, job_labels, owned_by, template
from dispatch_operator.api import names
from dispatch_operator.api.job import JobSpec
from dispatch_operator.core import identity
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.resources import Document


def has_peers(spec: JobSpec) -> bool:
    """Whether its ranks work together."""
    return spec.nodes > 1 and not spec.array


def pod_name(job: JobRef, submission: int, attempt: int, rank: int) -> str:
    """Short enough to be a host name."""
    return f"{identity.job_stem(job)}-{submission}-{attempt}-{rank}"


def service(job: JobRef) -> Document:
    return {
        "metadata": {"name": identity.job_stem(job), "labels": job_labels(job), "ownerReferences": owned_by(job)},
        "spec": {"clusterIP": "None", "selector": {names.UID_LABEL: job.uid}, "publishNotReadyAddresses": True},
    }


def pod(request: Request, rank: int, conflicts: list[str] | None = None) -> Document:
    """`conflicts` collects the fields in which the user's template disagrees with us."""
    made = template(request, _seat(request, rank), conflicts)
    made["metadata"]["annotations"].setdefault("kubectl.kubernetes.io/default-container", MAIN)
    made["spec"]["containers"][0].setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    placement.restrict_nodes(made["spec"], pin=request.same_nodes[rank : rank + 1])
    return made


def _seat(request: Request, rank: int) -> Seat:
    job, stem = request.job, identity.job_stem(request.job)
    name = pod_name(job, request.submission, request.attempt, rank)
    metadata = {
        "name": name,
        "labels": {names.RANK_LABEL: str(rank)} | kueue.queue_labels(request),
        "finalizers": [names.FINALIZER],
        "ownerReferences": owned_by(job),
    }
    if not has_peers(request.spec):
        return Seat(str(rank), "localhost", more={"metadata": metadata})
    leader = f"{pod_name(job, request.submission, request.attempt, 0)}.{stem}.{job.namespace}.svc"
    # Each attempt is a group of its own, or Kueue would delete its pods as the excess of an earlier one.
    group = kueue.group_metadata(request, f"{stem}-{request.submission}-{request.attempt}")
    more = {"metadata": merge(metadata, group, "", []), "spec": {"hostname": name, "subdomain": stem}}
    return Seat(str(rank), leader, identity.torchrun_environment(request, rank=str(rank), leader=leader), more)
