"""`dispatch-sandbox`: the command line over `Sandbox`."""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from dispatch_sandbox.commands import SandboxError
from dispatch_sandbox.sandbox import PROCESSES_NOTICE, Sandbox, require_containers, require_namespaces, require_root
from dispatch_sandbox.upstream import KUEUE_LABEL

app = typer.Typer(
    help="A real, disposable Kubernetes cluster with the CRDs applied and no operator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

DEFAULT_DIR = Path(".sandbox")
Dir = Annotated[Path, typer.Option("--dir", help="The folder that holds the sandbox's files.")]
Node = Annotated[str, typer.Argument(help="A node's name, such as node-1.")]


@contextlib.contextmanager
def _opened(dir: Path) -> Iterator[Sandbox]:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dispatch_sandbox").setLevel(logging.INFO)
    try:
        yield Sandbox(dir)
    except (SandboxError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from error


@app.command()
def up(
    nodes: Annotated[int, typer.Option(help="How many nodes to start.")] = 2,
    dir: Dir = DEFAULT_DIR,
    default_timings: Annotated[
        bool, typer.Option("--default-timings", help="Keep the stock 50 s to a lost node, and the stock rate limit.")
    ] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Also start Slurm, as the DispatchBackend slurm.")] = False,
    torch: Annotated[bool, typer.Option("--torch", help="Also add the image torch:sandbox, with CPU PyTorch.")] = False,
    s3: Annotated[bool, typer.Option("--s3", help="Also start an S3 store, with the bucket checkpoints.")] = False,
    kubeflow: Annotated[bool, typer.Option("--kubeflow", help="Also build and run Kubeflow's controllers.")] = False,
    kueue: Annotated[bool, typer.Option("--kueue", help="Also build and run Kueue.")] = False,
) -> None:
    """Start the cluster, and wait until it can run pods."""
    with _opened(dir) as sandbox:
        if slurm:
            require_root("--slurm")
        if torch or s3:
            require_namespaces(sandbox.provider, "--torch" if torch else "--s3")
        if kubeflow or kueue:
            require_containers(sandbox.provider, "--kubeflow" if kubeflow else "--kueue")
        started = sandbox.up(nodes, default_timings=default_timings)
        programs = shlex.quote(str(sandbox.kubectl.parent))
        if slurm:
            sandbox.add_slurm()
            programs += f":{shlex.quote(str(sandbox.slurm_programs))}"
            typer.echo("Slurm is up, as the DispatchBackend slurm, open to the namespace default.")
        if torch:
            sandbox.add_torch()
            typer.echo("Every node has the image torch:sandbox.")
            if slurm:
                typer.echo(f'  In a Slurm job: export PATH={sandbox.slurm_torch}:"$PATH"')
        if s3:
            sandbox.add_s3()
            typer.echo("The bucket s3://checkpoints is up. Its AWS_* variables are in the Secret default/sandbox-s3.")
            typer.echo(f"  On this machine: . {shlex.quote(str(sandbox.s3_file))}")
            if slurm:
                typer.echo(f"  In a Slurm job: . {sandbox.slurm_s3_file}")
        if kubeflow:
            sandbox.add_kubeflow()
            typer.echo("Kubeflow Trainer, JobSet and the Training Operator run on node-1.")
        if kueue:
            sandbox.add_kueue()
            typer.echo(f"Kueue runs on node-1. It manages default, and any namespace labelled {KUEUE_LABEL}=true.")
        if sandbox.provider == "processes":
            typer.echo(PROCESSES_NOTICE)
        state = "is up" if started else "was already up"
        typer.echo(f"The sandbox {state}, with {', '.join(sandbox.nodes)}. To use it:")
        typer.echo(f'  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))} PATH={programs}:"$PATH"')


@app.command()
def down(dir: Dir = DEFAULT_DIR) -> None:
    """Remove the cluster. Files that jobs wrote to /mnt/shared are kept."""
    with _opened(dir) as sandbox:
        if not sandbox.down():
            typer.echo(f"There is no sandbox in {sandbox.dir}.")
        elif sandbox.shared.exists():
            typer.echo(f"The sandbox is down. The files in {sandbox.shared} were kept.")
        else:
            typer.echo("The sandbox is down.")


@app.command()
def partition(node: Node, dir: Dir = DEFAULT_DIR) -> None:
    """Cut a node off from the network. Its processes go on running."""
    with _opened(dir) as sandbox:
        sandbox.partition(node)
        typer.echo(f"{node} is cut off.")


@app.command()
def heal(node: Node, dir: Dir = DEFAULT_DIR) -> None:
    """Reconnect a node that was cut off."""
    with _opened(dir) as sandbox:
        sandbox.heal(node)
        typer.echo(f"{node} is connected.")
