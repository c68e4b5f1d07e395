"""What `spec.upload` means on any backend: how it is stored, its checks, and how a rank unpacks it."""

from collections.abc import Iterator
from shlex import quote

from dispatch_operator.api import names
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.runner import upload_fetcher, upload_script

LABEL = f"{names.GROUP}/upload"
"""Marks a ConfigMap as an upload. The operator touches no other."""
KEY = "upload.tar.gz"
MAX_IN_CLUSTER = MEBIBYTE
UNPACK_FAILED = "dispatch: cannot unpack the upload"
"""How a rank's last words begin if it could not get its folder."""
UPLOAD_AGAIN = "upload the folder again, for a new job or batch"
_UNPACK = "dispatch_upload"


def problems(spec: JobSpec) -> Iterator[str]:
    if spec.upload and (spec.upload.config_map is None) == (spec.upload.url is None):
        yield "spec.upload: say where the archive is, with exactly one of configMap and url"
    if spec.upload and spec.upload.url and not spec.upload.url.split("/", 2)[2].partition("/")[2]:
        yield "spec.upload.url: names only a bucket; name the archive in it"
    if spec.upload and spec.working_dir:
        yield (
            "spec.workingDir: the uploaded folder is the working directory; remove it, "
            "and to start in a folder of the upload put `cd FOLDER` in spec.setup"
        )


def notes(spec: JobSpec) -> Iterator[str]:
    if upload := spec.upload:
        needs = ", which needs obstore and credentials in the job" if upload.url else ""
        yield f"Each rank starts in a fresh copy of the upload {upload.sha256[:12]}, from {_source(spec)}{needs}."


def before_setup(spec: JobSpec, *, folder: str, archive: str, give_up: str) -> list[str]:
    """Lines that make the folder the working directory, and fill it unless that has to wait for `setup`.

    `folder` is a shell word. `archive` is where the rank sees the ConfigMap's content. `give_up` is a command that ends
    the rank as launch-failed, with the reason in $1.
    """
    if (upload := spec.upload) is None:
        return []
    lines = [
        f"dispatch_work={folder} dispatch_archive={quote(archive)} dispatch_url={quote(upload.url or '')}",
        f"dispatch_sha256={upload.sha256} dispatch_source={quote(_source(spec))}",
        *([f"dispatch_fetcher={quote(upload_fetcher())}"] if upload.url else []),
        f'dispatch_no_upload() {{ set -- "{UNPACK_FAILED}: $1"; printf "%s\\n" "$1" >&2; {give_up}; }}',
        upload_script(),
    ]
    if any(line.strip() == _UNPACK for entry in spec.setup for line in entry.splitlines()):
        return lines
    if upload.url and spec.setup:
        # As with checkpoints, `setup` may be what supplies obstore.
        later = f"dispatch: the upload is unpacked after setup, or at its line {_UNPACK}, as obstore is missing so far"
        return [*lines, f"if dispatch_find_obstore; then {_UNPACK}; else echo {quote(later)}; fi"]
    return [*lines, _UNPACK]


def after_setup(spec: JobSpec) -> list[str]:
    return [_UNPACK] if spec.upload and spec.setup else []


def _source(spec: JobSpec) -> str:
    assert spec.upload
    return spec.upload.url or f"the ConfigMap {spec.upload.config_map}"
