"""The labels, annotations and owner reference that tie an object to its job: how they are written and read."""

from dispatch_operator.api import names
from dispatch_operator.core.ownership import reference_to
from dispatch_operator.core.port import JobKey, JobRef, Request
from dispatch_operator.kube.resources import Document

MAIN = "main"
"""The name of the container that runs the job's command, unless `names.MAIN_ANNOTATION` gives another."""
JOB_NAME = f"{names.GROUP}/job-name"
"""The annotation with the job's full name, which can be too long for a label."""
REPORTS = f"{names.GROUP}/reports"
"""The annotation on a pod whose main container leaves its report in its termination message."""
BARRIER = f"{names.GROUP}/barrier"
"""The annotation on a pod of a gang: BARRIER_CLOSED, and then the time at which it was lifted."""
BARRIER_CLOSED = "closed"
DEADLINE_SECONDS = f"{names.GROUP}/deadline-seconds"
"""The annotation that holds a pod's activeDeadlineSeconds, where that cannot be set as the pod is created."""

Place = tuple[int | None, int | None, int | None]
"""The submission, attempt and rank that an object belongs to."""
FOREIGN: Place = (None, None, None)


def job_labels(job: JobRef) -> dict[str, str]:
    return {names.JOB_LABEL: names.job_label(job.name), names.UID_LABEL: job.uid}


def attempt_labels(request: Request) -> dict[str, str]:
    numbers = {names.SUBMISSION_LABEL: str(request.submission), names.ATTEMPT_LABEL: str(request.attempt)}
    return job_labels(request.job) | numbers


def owned_by(job: JobRef) -> list[Document]:
    return [reference_to(job) | {"controller": True, "blockOwnerDeletion": True}]


def job_key(document: Document) -> JobKey:
    return document["metadata"]["namespace"], document["metadata"].get("labels", {}).get(names.JOB_LABEL, "")


def labelled_attempt(job: JobRef, document: Document) -> tuple[int, int] | None:
    """The submission and attempt numbers in its labels, if those also give this job's UID."""
    labels = document["metadata"].get("labels", {})
    submission, attempt = labels.get(names.SUBMISSION_LABEL, ""), labels.get(names.ATTEMPT_LABEL, "")
    readable = labels.get(names.UID_LABEL) == job.uid and submission.isdecimal() and attempt.isdecimal()
    return (int(submission), int(attempt)) if readable else None


def belongs_to_other_job(job: JobRef, document: Document) -> bool:
    """Whether its labels give the UID of another job, such as a deleted one that had the same name."""
    return bool(document["metadata"].get("labels", {}).get(names.UID_LABEL, job.uid) != job.uid)


def job_of(document: Document) -> JobRef:
    namespace, label = job_key(document)
    metadata = document["metadata"]
    name = metadata.get("annotations", {}).get(JOB_NAME, label)
    return JobRef(namespace, name, metadata.get("labels", {}).get(names.UID_LABEL, ""))
