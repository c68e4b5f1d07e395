"""`release`, `abandon`, `give-up`, `ack`, `resume` and `retry-failed`: a person's answers to holds and escalations."""

import secrets
from typing import Annotated

import typer

from dispatch_operator.api.batch import BatchAnswer
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.escalation import answer_to
from dispatch_operator.api.job import Answer
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.vocabulary import BatchAnswerAction
from dispatch_operator.cli import intents, options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.jobs import StoredBatch, Subject, fetch_subject
from dispatch_operator.cli.terminal import UNREADABLE, CommandError, say
from dispatch_operator.core.batch.escalations import answer_for, topic_of
from dispatch_operator.kube.api import Api

commands = typer.Typer()

Target = Annotated[
    str | None,
    typer.Argument(metavar="TARGET", help="An escalation's id, or a hold's instance. Optional if only one fits."),
]

_HELP: dict[BatchAnswerAction, str] = {
    "release": "End a hold, and run the job again.",
    "abandon": "Stop waiting for what an escalation names.",
    "give-up": "Fail an unfinished job, with the note as the reason.",
    "ack": "Mark an escalation as seen.",
    "resume": "Go on submitting a batch's jobs after a refusal.",
    "retry-failed": "Submit a batch's failed tasks again.",
}
_NOTHING_FITS: dict[BatchAnswerAction, str] = {
    "release": "is not held",
    "abandon": "has no escalation that can be abandoned",
    "ack": "has no open escalation",
}


def _add_command(action: BatchAnswerAction) -> None:
    @commands.command(action, help=_HELP[action])
    def answer(
        job: options.Name,
        target: Target = None,
        note: options.Note = None,
        timeout: options.Timeout = "30s",
        namespace: options.Namespace = None,
        context: options.Context = None,
        kubeconfig: options.Kubeconfig = None,
    ) -> None:
        name, patience = options.subject(job), options.patience(timeout)
        connection = Connection(namespace, context, kubeconfig)

        async def give(api: Api) -> None:
            stored = await fetch_subject(api, connection.namespace, name)
            given = _compose(stored, action, target or _only_target(stored, action), note)
            _report(await intents.record(api, stored, intents.Answering(given), patience), given)

        connection.run(give)


for _action in _HELP:
    _add_command(_action)


def _fitting(record: JobStatus | BatchStatus, action: BatchAnswerAction) -> list[str]:
    if action == "ack":
        return [escalation.id for escalation in record.escalations if escalation.open]
    if isinstance(record, BatchStatus):
        # The newest of a topic answers for all of its jobs, and one release answers holds and overdue holds alike.
        newest = {topic_of(e.id): e for e in record.escalations if answer_for(topic_of(e.id)) == action}
        fitting = [e.id for e in newest.values() if e.in_force]
        return fitting[:1] if action == "release" else fitting
    if action == "release":
        return [record.hold.instance] if record.hold else []
    return [e.id for e in record.escalations if answer_to(e.kind) == "abandon" and e.in_force]


def _only_target(job: Subject, action: BatchAnswerAction) -> str | None:
    if action not in _NOTHING_FITS:
        return None
    match _fitting(job.record, action):
        case [only]:
            return only
        case []:
            raise CommandError(f"{job} {_NOTHING_FITS[action]}; its phase is {job.record.phase or 'not recorded yet'}")
        case several:
            raise CommandError(f"{job} has several escalations to {action}; name one of: {', '.join(several)}")


def _compose(job: Subject, action: BatchAnswerAction, target: str | None, note: str | None) -> Answer:
    """A command that is repeated after a time-out waits for its first answer, and adds no second."""
    model = BatchAnswer if isinstance(job, StoredBatch) else Answer
    if model is Answer and action in ("resume", "retry-failed"):
        raise CommandError(f"{action} is for batches, and {job} is a job; `kubectl dispatch rerun` runs a job again")
    content = {key: value for key, value in {"action": action, "target": target, "note": note}.items() if value}
    same = (entry["id"] for entry in intents.unrecorded(job) if entry == content | {"id": entry["id"]})
    try:
        return read(model, content | {"id": next(same, f"{action}-{secrets.token_hex(4)}")}, "answer")
    except UnreadableError as error:
        raise CommandError(str(error), UNREADABLE) from None


def _report(job: Subject, given: Answer) -> None:
    what = f"{job}: {given.action} {given.target or ''}".rstrip()
    recorded = next((answer for answer in job.record.answers if answer.id == given.id), None)
    if recorded is None:
        say(f"{what} is written, and not yet recorded")
    elif recorded.result == "ignored":
        raise CommandError(f"{what} was ignored: {recorded.detail}")
    else:
        say(f"{what} is recorded; the {'batch' if isinstance(job, StoredBatch) else 'job'} is {job.record.phase}")
