"""The plain pod of one rank, and the Service that lets ranks find each other."""

from dispatch_adapters.kubernetes.kueue.metadata import group_metadata, queue_labels
from dispatch_adapters.kubernetes.manifests.merge import merge
from dispatch_adapters.kubernetes.manifests.template import Seat, restrict_nodes, template
from dispatch_adapters.kubernetes.metadata import MAIN, owned_by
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


def plain_pod(request: Request, rank: int, conflicts: list[str] | None = None) -> Document:
    """`conflicts` collects the fields in which the user's template disagrees with us."""
    made = template(request, _seat(request, rank), conflicts)
    made["metadata"]["annotations"].setdefault("kubectl.kubernetes.io/default-container", MAIN)
    made["spec"]["containers"][0].setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    restrict_nodes(made["spec"], pin=request.same_nodes[rank : rank + 1])
    return made


def _seat(request: Request, rank: int) -> Seat:
    job, stem = request.job, identity.job_stem(request.job)
    name = pod_name(job, request.submission, request.attempt, rank)
    metadata = {
        "name": name,
        "labels": {names.RANK_LABEL: str(rank)} | queue_labels(request),
        "finalizers": [names.FINALIZER],
        "ownerReferences": owned_by(job),
    }
    if not has_peers(request.spec):
        return Seat(str(rank), "localhost", more={"metadata": metadata})
    leader = f"{pod_name(job, request.submission, request.attempt, 0)}.{stem}.{job.namespace}.svc"
    # Each attempt is a group of its own, or Kueue would delete its pods as the excess of an earlier one.
    group = group_metadata(request, f"{stem}-{request.submission}-{request.attempt}")
    more = {"metadata": merge(metadata, group, "", []), "spec": {"hostname": name, "subdomain": stem}}
    return Seat(str(rank), leader, identity.torchrun_environment(request, rank=str(rank), leader=leader), more)
