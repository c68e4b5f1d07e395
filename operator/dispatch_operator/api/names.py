"""The API group, and the labels and names that tie objects to their job."""

import hashlib

GROUP = "dispatch-operator.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

SHORT_NAMES = {"DispatchJob": "dj", "DispatchBatch": "dbatch"}

JOB_LABEL = f"{GROUP}/job"
UID_LABEL = f"{GROUP}/uid"
SUBMISSION_LABEL = f"{GROUP}/submission"
ATTEMPT_LABEL = f"{GROUP}/attempt"
RANK_LABEL = f"{GROUP}/rank"
BATCH_LABEL = f"{GROUP}/batch"
GROUP_LABEL = f"{GROUP}/group"
PASS_LABEL = f"{GROUP}/pass"
TASKS_ANNOTATION = f"{GROUP}/tasks"
BATCH_FINALIZER = f"{GROUP}/batch"
MAIN_ANNOTATION = f"{GROUP}/main"
GATE = f"{GROUP}/gate"
FINALIZER = f"{GROUP}/record"

LABEL_LIMIT = 63


def short_hash(text: str, length: int = 10) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def job_label(name: str) -> str:
    """The job's name as a label value."""
    if len(name) <= LABEL_LIMIT:
        return name
    digest = short_hash(name)
    return f"{name[: LABEL_LIMIT - len(digest) - 1].rstrip('-.')}-{digest}"
