"""`convert`: prints another system's job as a manifest, with a note on everything that differs."""

import shlex
from typing import Annotated

import typer

from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.cli import options
from dispatch_operator.cli.convert import sources
from dispatch_operator.cli.convert.converters import convert_all, one_line
from dispatch_operator.cli.terminal import EXIT_FAILED, print_document, print_stderr

commands = typer.Typer()


@commands.command()
def convert(
    files: options.Files,
    recursive: options.Recursive = False,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="The image, where the source names none.")
    ] = None,
    entrypoint: Annotated[
        str, typer.Option(metavar="WORDS", help="The image's ENTRYPOINT, to write out as the command.")
    ] = "",
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The DispatchBackend for what runs on Slurm. Default: slurm.")
    ] = None,
) -> None:
    """Print a Job, PyTorchJob, TrainJob, DPDispatcher submission or sbatch script as a manifest.

    What is dropped or changed is named on standard error, and in comments. Exits 0 if all was converted, 1 if
    something essential has no equivalent or the result is refused, and 2 if a file cannot be read.
    """
    try:
        words = shlex.split(entrypoint)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--entrypoint") from None
    if backend and options.object_name(backend, "--backend") in RESERVED_NAMES:
        raise typer.BadParameter("must name a DispatchBackend with the slurm adapter", param_hint="--backend")
    results = convert_all(sources.read(files, recursive=recursive), image, words, backend)
    separator = ""
    for result in results:
        for note in result.notes:
            print_stderr(one_line(f"{result.place}: {note}"))
        if result.manifest:
            comments = (one_line(str(note)).encode("ascii", "backslashreplace").decode() for note in result.notes)
            print_document(separator + "".join(f"# {comment}\n" for comment in comments) + result.manifest)
            separator = "---\n"
        elif result.failed:
            print_stderr(
                one_line(f"error: {result.place}: was not converted, as something that it needs has no equivalent")
            )
    if any(result.failed for result in results):
        raise typer.Exit(EXIT_FAILED)
