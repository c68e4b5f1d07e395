"""Picks the converter for each source, runs it, and checks that the new manifest can be planned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatch_operator.api.text import printable
from dispatch_operator.cli.convert import dpdispatcher, job, pytorchjob, refusals, sbatch, trainjob
from dispatch_operator.cli.convert.fields import Field, InvalidSourceError, Note, summary
from dispatch_operator.cli.convert.sources import Source
from dispatch_operator.cli.convert.target import Hints, Target, object_name
from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, CommandError
from dispatch_operator.client.manifests import documents
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.kube.resources import Document

_Converter = Callable[[Field, Hints], Target]
_KINDS: dict[tuple[str, str], _Converter] = {
    ("batch", "Job"): job.convert,
    ("kubeflow.org", "PyTorchJob"): pytorchjob.convert,
    ("trainer.kubeflow.org", "TrainJob"): trainjob.convert,
}
_SUPPORTED = "Job, PyTorchJob, TrainJob, DPDispatcher submission or sbatch script"
_MAX_NOTE_BYTES = 2000


@dataclass(frozen=True)
class Conversion:
    place: str
    notes: list[Note]
    manifest: str | None = None

    @property
    def failed(self) -> bool:
        return any(note.kind in ("no equivalent", "refused") for note in self.notes)


def convert_all(
    found: Sequence[Source], image: str | None, entrypoint: list[str], backend: str | None
) -> list[Conversion]:
    if not any(map(_converter, found)):
        kinds = ", ".join(sorted({_describe_kind(source) for source in found}))
        raise CommandError(
            f"there is no {_SUPPORTED} in the input, {f'only {kinds}' if kinds else 'which is empty'}", EXIT_BAD_INPUT
        )
    others = [source.content for source in found if isinstance(source.content, Manifest)]
    return [_convert(source, Hints(object_name(source.stem), image, entrypoint, backend, others)) for source in found]


def _converter(source: Source) -> _Converter | None:
    if isinstance(source.content, str):
        return sbatch.convert
    document = source.content.document
    if "kind" not in document and "task_list" in document:
        return dpdispatcher.convert
    return _KINDS.get((str(document.get("apiVersion")).partition("/")[0], str(document.get("kind"))))


def _document(source: Source) -> Document:
    return source.content.document if isinstance(source.content, Manifest) else {}


def _describe_kind(source: Source) -> str:
    document = _document(source)
    kind, version = document.get("kind"), document.get("apiVersion") or "no apiVersion"
    return f"{kind} ({version})" if kind else "a document with no kind"


def _convert(source: Source, hints: Hints) -> Conversion:
    if (converter := _converter(source)) is None:
        why = "is not converted; if it is needed, apply it too"
        if _document(source).get("kind") in trainjob.RUNTIME_KINDS:
            why = "is only read, for a TrainJob that names it"
        return Conversion(source.place, [Note("dropped", _describe_kind(source), why)])
    root = Field(source.content if isinstance(source.content, str) else source.content.document)
    try:
        document = converter(root, hints).document()
        root.drop_unread()
        if any(note.kind == "no equivalent" for note in root.notes):
            return Conversion(source.place, summary(root.notes))
        if refusal := refusals.refusal(document):
            root.notes.append(Note("refused", "the new manifest", refusal))
        return Conversion(source.place, summary(root.notes), documents.dump(document))
    except InvalidSourceError as error:
        raise CommandError(one_line(f"{source.place}: {error}"), EXIT_BAD_INPUT) from None
    except RecursionError:
        raise CommandError(f"{source.place}: it is nested too deeply", EXIT_BAD_INPUT) from None


def one_line(text: str) -> str:
    """A line break in a key of the input must not end a YAML comment, or look like the start of another note."""
    return " ".join(printable(text, _MAX_NOTE_BYTES).splitlines())
