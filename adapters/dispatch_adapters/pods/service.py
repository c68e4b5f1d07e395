"""The headless Service through which a job's ranks find each other."""

from dispatch_adapters.kubernetes.metadata import JOB_NAME, job_key, job_labels, owned_by
from dispatch_operator.api import names
from dispatch_operator.core.identity import job_stem
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.resources import SERVICES, Document, only

# Optional, so that an operator which was not given the right to watch Services still runs jobs.
SERVICE_WATCH = Watch(
    SERVICES,
    names.JOB_LABEL,
    trim=lambda service: only(service, "metadata"),
    indexes={"job": lambda service: [job_key(service)]},
    optional=True,
)


def service_of(job: JobRef) -> Document:
    metadata = {"name": job_stem(job), "labels": job_labels(job), "annotations": {JOB_NAME: job.name}}
    return {
        "metadata": metadata | {"ownerReferences": owned_by(job)},
        "spec": {"clusterIP": "None", "selector": {names.UID_LABEL: job.uid}, "publishNotReadyAddresses": True},
    }


def is_service_of(job: JobRef, service: Document) -> bool:
    return bool(service["metadata"]["name"] == job_stem(job))
