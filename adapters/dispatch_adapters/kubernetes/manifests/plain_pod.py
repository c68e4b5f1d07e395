"""The pod of one rank as the `pods` adapter creates it. Both adapters validate a job by building one."""

from dispatch_adapters.kubernetes.kueue.metadata import group_metadata, queue_labels
from dispatch_adapters.kubernetes.manifests.merge import merge
from dispatch_adapters.kubernetes.manifests.template import RankOptions, grace_seconds, pod_template, restrict_nodes
from dispatch_adapters.kubernetes.metadata import MAIN, owned_by
from dispatch_operator.api import names
from dispatch_operator.api.job import JobSpec
from dispatch_operator.core import identity
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.resources import Document


def has_peers(spec: JobSpec) -> bool:
    """Whether the job has several ranks that work together, which those of an array do not."""
    return spec.nodes > 1 and not spec.array


def pod_name(job: JobRef, submission: int, attempt: int, rank: int) -> str:
    """It is short enough to serve as the pod's host name."""
    return f"{identity.job_stem(job)}-{submission}-{attempt}-{rank}"


def plain_pod(request: Request, rank: int, conflicts: list[str] | None = None) -> Document:
    """`conflicts` collects the fields in which the user's template disagrees with us."""
    pod = pod_template(request, _rank_options(request, rank), conflicts)
    pod["metadata"]["annotations"].setdefault("kubectl.kubernetes.io/default-container", MAIN)
    pod["spec"]["containers"][0].setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    restrict_nodes(pod["spec"], pin=request.same_nodes[rank : rank + 1])
    return pod


def _rank_options(request: Request, rank: int) -> RankOptions:
    job, stem = request.job, identity.job_stem(request.job)
    name = pod_name(job, request.submission, request.attempt, rank)
    metadata = {
        "name": name,
        "labels": {names.RANK_LABEL: str(rank)} | queue_labels(request),
        "finalizers": [names.FINALIZER],
        "ownerReferences": owned_by(job),
    }
    peers = has_peers(request.spec)
    first = pod_name(job, request.submission, request.attempt, 0)
    leader = f"{first}.{stem}.{job.namespace}.svc" if peers else "localhost"
    env = identity.torchrun_environment(
        request, rank=str(rank), leader=leader, grace_seconds=grace_seconds(request.spec)
    )
    if not peers:
        return RankOptions(str(rank), leader, env, {"metadata": metadata})
    # Each attempt has its own pod group. Otherwise Kueue would delete its pods as surplus members of an earlier group.
    group = group_metadata(request, f"{stem}-{request.submission}-{request.attempt}")
    extra = {"metadata": merge(metadata, group, "", []), "spec": {"hostname": name, "subdomain": stem}}
    return RankOptions(str(rank), leader, env, extra)
