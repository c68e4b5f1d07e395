"""`release`, `abandon`, `give-up`, `ack`, `resume` and `retry-failed`: a person's answers to holds and escalations."""

from typing import Annotated

import typer

from dispatch_operator.api.vocabulary import BatchAnswerAction
from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import print_text
from dispatch_operator.client.answers import describe_answer, make_answer, send_answer
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.subjects import StoredBatch, fetch_subject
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
        name, max_wait = options.subject_name(job), options.timeout(timeout)
        connection = Connection(namespace, context, kubeconfig)

        async def send(api: Api) -> None:
            subject = await fetch_subject(api, connection.namespace, name)
            given = make_answer(subject, action, target, note)
            subject = await send_answer(api, subject, given, max_wait)
            what, noun = describe_answer(subject, given), "batch" if isinstance(subject, StoredBatch) else "job"
            if given.id in subject.answer_ids:
                print_text(f"{what} is recorded; the {noun} is {subject.phase}")
            else:
                print_text(f"{what} is written, and not yet recorded")

        connection.run(send)


for _action in _HELP:
    _add_command(_action)
