"""`rerun`: prints a finished job or batch as the manifest of a new one."""

from typing import Annotated, Literal

import typer

from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import print_document, print_json, print_stderr
from dispatch_operator.client import rerun as reruns
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests import documents

commands = typer.Typer()


@commands.command()
def rerun(
    subject: options.Name,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NEW", help="The new name. Default: NAME-rerun-1, or the next.")
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Of a batch: just the tasks that failed, or that a cancel left unfinished.")
    ] = False,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Resume from no checkpoint.")] = False,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", help="The manifest's format.")] = "yaml",
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Print a finished job or batch as a new one that resumes from its checkpoints."""
    named, chosen = options.subject_name(subject), None if name is None else options.object_name(name, "--name")
    connection = Connection(namespace, context, kubeconfig)
    new = connection.run(
        lambda api: reruns.rerun(
            api, connection.namespace, named, name=chosen, failed=failed, from_scratch=from_scratch
        )
    )
    for remark in new.remarks:
        print_stderr(remark)
    if output == "json":
        print_json(new.manifest)
    else:
        print_document(documents.dump(new.manifest))
