"""`plan`: what the operator would decide for the jobs in some files, with nothing created."""

from collections.abc import Iterator

import typer

from dispatch_operator.api.batch_status import BatchPlan
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.cli import options
from dispatch_operator.cli.cells import aligned, counted, gpus_text
from dispatch_operator.cli.manifests import read_drafts, read_manifests
from dispatch_operator.cli.terminal import EXIT_FAILED, print_json, print_stderr, print_text
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests.drafts import Draft
from dispatch_operator.core.plan.limits import RAISABLE

commands = typer.Typer()


@commands.command()
def plan(
    files: options.Files,
    recursive: options.Recursive = False,
    offline: options.Offline = False,
    limit: options.LimitSettings = None,
    output: options.Output = "text",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show the plan of each job and batch, and create nothing.

    Exits 0 if every job is planned, 1 if one is refused, and 2 if a file or the cluster cannot be read.
    """
    connection = Connection(namespace, context, kubeconfig)
    limits, manifests = options.limits(limit), read_manifests(files, recursive=recursive)
    drafts, inputs = read_drafts(manifests, connection, limits, offline=offline)
    results = [inputs.plan(draft) for draft in drafts]
    for draft, result in zip(drafts, results, strict=True):
        if output == "json":
            print_json({"plan" if isinstance(result, Plan) else "refusal": result.document()})
        else:
            print_plan(draft, result)
        if offline and isinstance(result, Refusal) and "there is no DispatchBackend" in result.message:
            print_stderr("note: with --offline, DispatchBackends are read from the files; add its manifest with -f")
    if any(isinstance(result, Refusal) for result in results):
        raise typer.Exit(EXIT_FAILED)


def print_plan(draft: Draft, result: Plan | Refusal) -> None:
    title = draft.title
    if isinstance(result, Refusal):
        print_text(f"{title} is refused: {result.kind}, at step {result.step}")
        print_text(result.message, indent=2)
        if RAISABLE in result.message:
            print_stderr("note: the operator's limits are not read from the cluster; if it has others, pass --limit")
        return
    ranks = counted(result.resolved.nodes, "rank")
    print_text(f"{title} is planned: {ranks} on backend {result.resolved.backend.name}, checkpoint {result.checkpoint}")
    for line in (*result.summary, *(_places(result) if result.fallbacks else ())):
        print_text(line, indent=2)
    for group in result.preview if isinstance(result, BatchPlan) else ():
        more = f" and {group.size - len(group.tasks):,} more" if group.size > len(group.tasks) else ""
        print_text(f"Group {group.group}: {' '.join(map(str, group.tasks))}{more}", indent=2)


def _places(plan: Plan) -> Iterator[str]:
    """A table of what a rank gets at the start and at each fallback, with the backends' defaults filled in."""
    rows = [["FALLBACK", "BACKEND", "QUEUE", "CPU", "MEMORY", "GPUS", "TIME-LIMIT"]]
    for name, there in [("(start)", plan.resolved), *((one.name, one.resolved) for one in plan.fallbacks)]:
        resources = there.resources
        gpus = gpus_text(resources.gpus, resources.gpu_resource)
        values = name, there.backend.name, there.queue, resources.cpu, resources.memory, gpus, there.time_limit
        rows.append([str(value or "-") for value in values])
    return aligned(rows)
