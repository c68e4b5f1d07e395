"""The plain kubectl commands that holds and escalations end with."""

import json
import shlex

from dispatch_operator.api.names import short_hash
from dispatch_operator.api.vocabulary import AnswerAction
from dispatch_operator.core.port import JobRef


def answer(job: JobRef, action: AnswerAction, target: str) -> str:
    entry = {"id": f"{action}-{short_hash(target, 6)}", "action": action, "target": target}
    return _patch(job, {"answers": [entry]})


def cancel(job: JobRef) -> str:
    return _patch(job, {"cancel": True})


def _patch(job: JobRef, spec: dict[str, object]) -> str:
    body = json.dumps({"spec": spec}, separators=(",", ":"))
    return shlex.join(["kubectl", "patch", "dj", job.name, "-n", job.namespace, "--type=merge", "-p", body])
