"""The command: picks a converter for each source, has the result planned, and prints it with its notes."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.api.text import printable
from dispatch_operator.cli import documents, options
from dispatch_operator.cli.convert import checking, dpdispatcher, job, pytorchjob, sbatch, sources, trainjob
from dispatch_operator.cli.convert.fields import Field, MisshapenError, Note, summary
from dispatch_operator.cli.convert.sources import Source
from dispatch_operator.cli.convert.target import Given, Target, object_name
from dispatch_operator.cli.files import Manifest
from dispatch_operator.cli.terminal import FAILED, UNREADABLE, CommandError, remark, say_document

_Converter = Callable[[Field, Given], Target]
_KINDS: dict[tuple[str, str], _Converter] = {
    ("batch", "Job"): job.convert,
    ("kubeflow.org", "PyTorchJob"): pytorchjob.convert,
    ("trainer.kubeflow.org", "TrainJob"): trainjob.convert,
}
_TAKEN = "Job, PyTorchJob, TrainJob, DPDispatcher submission or sbatch script"
_LONGEST_NOTE = 2000


@dataclass(frozen=True)
class _Result:
    place: str
    notes: list[Note]
    manifest: str | None = None

    @property
    def failed(self) -> bool:
        return any(note.fate in ("no equivalent", "refused") for note in self.notes)


def convert(
    files: options.Files,
    recursive: options.Recursive = False,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="The image, where the source names none.")
    ] = None,
    entrypoint: Annotated[
        str, typer.Option(metavar="WORDS", help="The image's ENTRYPOINT, for a container that has no command.")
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
    found = sources.read(files, recursive=recursive)
    if not any(map(_converter, found)):
        kinds = ", ".join(sorted({_kind(source) for source in found}))
        raise CommandError(
            f"there is no {_TAKEN} in the input, {f'only {kinds}' if kinds else 'which is empty'}", UNREADABLE
        )
    others = [source.content for source in found if isinstance(source.content, Manifest)]
    results = [_convert(source, Given(object_name(source.stem), image, words, backend, others)) for source in found]
    separator = ""
    for result in results:
        for note in result.notes:
            remark(_line(f"{result.place}: {note}"))
        if result.manifest:
            comments = (_line(str(note)).encode("ascii", "backslashreplace").decode() for note in result.notes)
            say_document(separator + "".join(f"# {comment}\n" for comment in comments) + result.manifest)
            separator = "---\n"
        elif result.failed:
            remark(_line(f"error: {result.place}: was not converted, as something that it needs has no equivalent"))
    if any(result.failed for result in results):
        raise typer.Exit(FAILED)


def _converter(source: Source) -> _Converter | None:
    if isinstance(source.content, str):
        return sbatch.convert
    document = source.content.document
    if "kind" not in document and "task_list" in document:
        return dpdispatcher.convert
    return _KINDS.get((str(document.get("apiVersion")).partition("/")[0], str(document.get("kind"))))


def _kind(source: Source) -> str:
    document = source.content.document if isinstance(source.content, Manifest) else {}
    kind, version = document.get("kind"), document.get("apiVersion") or "no apiVersion"
    return f"{kind} ({version})" if kind else "a document with no kind"


def _convert(source: Source, given: Given) -> _Result:
    if (converter := _converter(source)) is None:
        if _kind(source).startswith(trainjob.RUNTIME_KINDS):
            return _Result(source.place, [Note("dropped", _kind(source), "is only read, for a TrainJob that names it")])
        return _Result(
            source.place, [Note("dropped", _kind(source), "is not converted; if it is needed, apply it too")]
        )
    root = Field(source.content if isinstance(source.content, str) else source.content.document)
    try:
        document = converter(root, given).document()
        root.drop_unread()
        if any(note.fate == "no equivalent" for note in root.notes):
            return _Result(source.place, summary(root.notes))
        if refusal := checking.refusal(document):
            root.notes.append(Note("refused", "the new manifest", refusal))
        return _Result(source.place, summary(root.notes), documents.dump(document))
    except MisshapenError as error:
        raise CommandError(_line(f"{source.place}: {error}"), UNREADABLE) from None
    except RecursionError:
        raise CommandError(f"{source.place}: it is nested too deeply", UNREADABLE) from None


def _line(text: str) -> str:
    """On one line, so that no key from the input can end a comment or pass for another note."""
    return " ".join(printable(text, _LONGEST_NOTE).splitlines())
