"""The kubectl commands that holds and escalations end with."""

import json
import shlex
from functools import lru_cache

from dispatch_operator.api.after import shown
from dispatch_operator.api.names import SHORT_NAMES, short_hash
from dispatch_operator.api.vocabulary import BatchAnswerAction
from dispatch_operator.core.context import Context
from dispatch_operator.core.effects import E, R
from dispatch_operator.core.port import JobRef


def answer(ctx: Context[R, E], action: BatchAnswerAction, target: str) -> str:
    # Each id is acted on once, even if the answer was ignored, so the command needs an id that is still unused.
    answer_id, used = f"{action}-{short_hash(target, 6)}", {earlier.id for earlier in ctx.record.answers}
    while answer_id in used:
        answer_id = f"{action}-{short_hash(answer_id, 6)}"
    return _answer(ctx.ref, answer_id, action, target)


@lru_cache(maxsize=256)
def _answer(job: JobRef, answer_id: str, action: BatchAnswerAction, target: str) -> str:
    return _patch(job, {"answers": [{"id": answer_id, "action": action, "target": target}]})


def cancel(job: JobRef) -> str:
    return _patch(job, {"cancel": True})


def logs(job: JobRef, rank: int) -> str:
    return shlex.join(["kubectl", "dispatch", "logs", job.name, "-n", job.namespace, "--rank", str(rank)])


def rerun(job: JobRef) -> str:
    name = shown(job.kind, job.name)
    return shlex.join(["kubectl", "dispatch", "rerun", name, "-n", job.namespace]) + " | kubectl apply -f -"


def _patch(job: JobRef, spec: dict[str, object]) -> str:
    body = json.dumps({"spec": spec}, separators=(",", ":"))
    return shlex.join(
        ["kubectl", "patch", SHORT_NAMES[job.kind], job.name, "-n", job.namespace, "--type=merge", "-p", body]
    )
