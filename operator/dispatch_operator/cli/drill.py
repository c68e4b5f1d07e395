"""`drill`: what would happen to the jobs in some files if their executions ended with given causes."""

from collections.abc import Sequence
from typing import Annotated

import typer

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Refusal
from dispatch_operator.backends import site_for
from dispatch_operator.cli import options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.drill_play import Drill, play
from dispatch_operator.cli.drill_script import Cue, read_cue
from dispatch_operator.cli.drill_stage import Stage
from dispatch_operator.cli.drill_text import tell
from dispatch_operator.cli.files import manifests
from dispatch_operator.cli.plan import Offline, describe, subject_of
from dispatch_operator.cli.surroundings import Draft, Surroundings, survey
from dispatch_operator.cli.terminal import FAILED, UNREADABLE, CommandError, remark, say_json
from dispatch_operator.core.port import JobRef

_CAUSES_HELP = (
    "How each execution ends in turn, such as preempted, non-zero-exit:75, or none for success. "
    "After a hold: release, overdue or give-up."
)
_NO_BATCHES = "drill takes only DispatchJobs; to try a batch's policy, put it in a job"

commands = typer.Typer()


@commands.command()
def drill(
    causes: Annotated[list[str], typer.Argument(metavar="CAUSE...", help=_CAUSES_HELP)],
    files: options.Files,
    recursive: options.Recursive = False,
    offline: Offline = False,
    output: options.Output = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show what would follow if executions ended with these causes, and create nothing.

    Exits 0 whatever the outcome, 1 if a job is refused, and 2 if a cause, a file or the cluster cannot be read.
    """
    cues = [read_cue(word) for word in causes]
    connection = Connection(namespace, context, kubeconfig)
    drafts, surroundings = survey(manifests(files, recursive=recursive), connection, offline=offline)
    refused = False
    for draft in _jobs(drafts):
        result = _rehearse(draft, surroundings, cues)
        refused |= isinstance(result, Refusal)
        if output == "json":
            say_json({"refusal" if isinstance(result, Refusal) else "drill": result.document()})
        elif isinstance(result, Refusal):
            describe(draft, result)
        else:
            tell(subject_of(draft), result)
    if refused:
        raise typer.Exit(FAILED)


def _jobs(drafts: Sequence[Draft]) -> list[Draft]:
    jobs = [draft for draft in drafts if draft.kind == "DispatchJob"]
    if not jobs:
        raise CommandError(_NO_BATCHES, UNREADABLE)
    for batch in (draft for draft in drafts if draft.kind != "DispatchJob"):
        remark(f"warning: {batch.place} is passed over: {_NO_BATCHES}")
    return jobs


def _rehearse(draft: Draft, surroundings: Surroundings, cues: Sequence[Cue]) -> Drill | Refusal:
    if isinstance(verdict := surroundings.plan(draft), Refusal):
        return verdict
    assert isinstance(draft.spec, JobSpec), "a planned job has a spec"
    site = site_for(draft.spec.backend, draft.namespace, surroundings.backends, surroundings.cluster)
    assert not isinstance(site, Refusal), "a planned job has a site"
    return play(Stage(JobRef(draft.namespace, draft.name or "job", "drill"), draft.spec, site), cues)
