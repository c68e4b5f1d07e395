"""`plan`: what the operator would decide for the jobs in some files, with nothing created."""

from typing import Annotated

import typer

from dispatch_operator.api.batch_status import BatchPlan
from dispatch_operator.api.names import SHORT_NAMES
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.cli import options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.files import manifests
from dispatch_operator.cli.surroundings import Draft, survey
from dispatch_operator.cli.terminal import FAILED, say, say_json

Offline = Annotated[
    bool, typer.Option("--offline", help="Use no cluster, and read DispatchBackends from the same files.")
]

commands = typer.Typer()


@commands.command()
def plan(
    files: options.Files,
    recursive: options.Recursive = False,
    offline: Offline = False,
    output: options.Output = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show the plan of each job and batch, and create nothing.

    Exits 0 if every job is planned, 1 if one is refused, and 2 if a file or the cluster cannot be read.
    """
    connection = Connection(namespace, context, kubeconfig)
    drafts, surroundings = survey(manifests(files, recursive=recursive), connection, offline=offline)
    verdicts = [surroundings.plan(draft) for draft in drafts]
    for draft, verdict in zip(drafts, verdicts, strict=True):
        if output == "json":
            say_json({"plan" if isinstance(verdict, Plan) else "refusal": verdict.document()})
        else:
            describe(draft, verdict)
    if any(isinstance(verdict, Refusal) for verdict in verdicts):
        raise typer.Exit(FAILED)


def subject_of(draft: Draft) -> str:
    return f"{SHORT_NAMES[draft.kind]}/{draft.name[:253]}" if draft.name else f"The job in {draft.place}"


def describe(draft: Draft, verdict: Plan | Refusal) -> None:
    subject = subject_of(draft)
    if isinstance(verdict, Refusal):
        say(f"{subject} is refused: {verdict.kind}, at step {verdict.step}")
        say(verdict.message, indent=2)
        return
    nodes = verdict.resolved.nodes
    ranks = f"{nodes} rank{'s' if nodes > 1 else ''}"
    say(f"{subject} is planned: {ranks} on backend {verdict.resolved.backend.name}, checkpoint {verdict.checkpoint}")
    for sentence in verdict.summary:
        say(sentence, indent=2)
    for group in verdict.preview if isinstance(verdict, BatchPlan) else ():
        more = f" and {group.size - len(group.tasks):,} more" if group.size > len(group.tasks) else ""
        say(f"Group {group.group}: {' '.join(map(str, group.tasks))}{more}", indent=2)
