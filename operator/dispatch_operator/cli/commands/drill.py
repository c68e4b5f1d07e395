"""`drill`: what would happen to the jobs in some files if their executions ended with given causes."""

from collections.abc import Sequence
from typing import Annotated

import typer

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.policy import Signature
from dispatch_operator.cli import options
from dispatch_operator.cli.commands.plan import print_plan
from dispatch_operator.cli.drill.events import DrillEvent, check_reasons, parse_event
from dispatch_operator.cli.drill.report import Drill, run_drill
from dispatch_operator.cli.drill.simulation import Simulation
from dispatch_operator.cli.drill.text import print_drill
from dispatch_operator.cli.manifests import read_drafts, read_manifests
from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, EXIT_FAILED, CommandError, print_json, print_stderr
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests.drafts import Draft, PlanInputs
from dispatch_operator.core.plan import reasons
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import JobRef

_CAUSES_HELP = (
    "How each execution ends in turn, such as preempted, non-zero-exit:75, non-zero-exit:gpu-fault, "
    "or none for success. After a hold: release, overdue or give-up. For a full cluster: partly-placed. "
    "While it runs: published, published:STEP or node-silent."
)
_NO_BATCHES = "drill takes only DispatchJobs; to try a batch's policy, put it in a job"

commands = typer.Typer()


@commands.command()
def drill(
    causes: Annotated[list[str], typer.Argument(metavar="CAUSE...", help=_CAUSES_HELP)],
    files: options.Files,
    recursive: options.Recursive = False,
    offline: options.Offline = False,
    limit: options.LimitSettings = None,
    output: options.Output = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show what would follow if executions ended with these causes, and create nothing.

    Exits 0 whatever the outcome, 1 if a job is refused, and 2 if a cause, a file or the cluster cannot be read.
    """
    events = [parse_event(word) for word in causes]
    connection = Connection(namespace, context, kubeconfig)
    limits, manifests = options.limits(limit), read_manifests(files, recursive=recursive)
    drafts, inputs = read_drafts(manifests, connection, limits, offline=offline)
    plans = [(draft, inputs.plan(draft)) for draft in _jobs(drafts)]
    # A job that is refused may be the one with the signature.
    if not (refused := any(isinstance(plan, Refusal) for _, plan in plans)):
        check_reasons(events, reasons.known([one for draft, plan in plans for one in _signatures(draft, plan)]))
    for draft, plan in plans:
        result = plan if isinstance(plan, Refusal) else _drill_job(draft, inputs, events)
        if output == "json":
            print_json({"refusal" if isinstance(result, Refusal) else "drill": result.document()})
        elif isinstance(result, Refusal):
            print_plan(draft, result)
        else:
            print_drill(draft.title, result)
    if refused:
        raise typer.Exit(EXIT_FAILED)


def _jobs(drafts: Sequence[Draft]) -> list[Draft]:
    jobs = [draft for draft in drafts if draft.kind == "DispatchJob"]
    if not jobs:
        raise CommandError(_NO_BATCHES, EXIT_BAD_INPUT)
    for batch in (draft for draft in drafts if draft.kind != "DispatchJob"):
        print_stderr(f"warning: {batch.place} is passed over: {_NO_BATCHES}")
    return jobs


def _signatures(draft: Draft, plan: Plan | Refusal) -> list[Signature]:
    if isinstance(draft.spec, JobSpec) and isinstance(plan, Plan):
        places = [plan.resolved, *(fallback.resolved for fallback in plan.fallbacks)]
        return [*draft.spec.policy.signatures, *(signature for there in places for signature in there.signatures)]
    return []


def _drill_job(draft: Draft, inputs: PlanInputs, events: Sequence[DrillEvent]) -> Drill:
    assert isinstance(draft.spec, JobSpec), "a planned job has a spec"
    # A planned job has no site that is a refusal.
    sites = [site for site in inputs.sites(draft) if isinstance(site, Site)]
    return run_drill(Simulation(JobRef(draft.namespace, draft.name or "job", "drill"), draft.spec, sites), events)
