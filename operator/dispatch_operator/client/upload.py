"""Packs a folder, and stores it where the ranks of a job or batch can get it."""

import base64
import gzip
import hashlib
import io
import os
import re
import secrets
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dispatch_operator.api.text import BucketUrl
from dispatch_operator.client.errors import ClusterError, InvalidArgumentError
from dispatch_operator.client.subjects import Subject
from dispatch_operator.client.upload_folder import Entry, Listing, list_folder, size_text
from dispatch_operator.core.ownership import reference_to
from dispatch_operator.core.uploads import KEY, LABEL, MAX_IN_CLUSTER
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import CONFIG_MAPS, Document

URL_VARIABLE = "DISPATCH_UPLOAD_URL"
# A fixed time keeps the bytes the same. The zip format, and so a wheel built from the folder, takes none before 1980.
_MODIFIED = 946_684_800
_READABLE_NAME = 40


@dataclass(frozen=True, repr=False)
class Archive:
    content: bytes
    files: int
    warnings: tuple[str, ...] = ()
    """What was left out although no rule said so. The person who asked should be shown each."""
    bucket: str | None = None
    """The folder in a bucket that it goes to, if it is too large for a ConfigMap."""

    def __str__(self) -> str:
        return f"{self.files:,} file{'' if self.files == 1 else 's'}, {size_text(len(self.content))} compressed"

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def bucket_for(template: Mapping[str, Any], url: str | None = None) -> str | None:
    """Where a large archive would go. `template` is a job's spec, or a batch's spec.template."""
    checkpoint = template.get("checkpoint")
    choices = {
        "the upload's URL": url,
        URL_VARIABLE: os.environ.get(URL_VARIABLE),
        "checkpoint.url": checkpoint.get("url") if isinstance(checkpoint, Mapping) else None,
    }
    for source, choice in choices.items():
        if choice:
            try:
                return str(TypeAdapter(BucketUrl).validate_python(choice)).rstrip("/")
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise InvalidArgumentError(f"{source}: {problem}") from None
    return None


def pack(folder: str | os.PathLike[str], bucket: str | None = None) -> Archive:
    """The same files give the same bytes. Without a bucket it gives up as soon as they outgrow a ConfigMap."""
    listing = list_folder(Path(folder))
    packed = io.BytesIO() if bucket else _Capped(listing)
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for entry in listing.entries:
            _add(tar, listing, entry)
    content = packed.getvalue()
    files = sum(entry.kind != "folder" for entry in listing.entries)
    return Archive(content, files, listing.warnings, bucket if len(content) > MAX_IN_CLUSTER else None)


def field(archive: Archive, name: str) -> Document:
    """`spec.upload` for the job or batch of that name. Call it once for each: no two ConfigMaps get the same name.

    Otherwise a job that is deleted and made again could find its predecessor's, just before that is collected.
    """
    if archive.bucket:
        return {"sha256": archive.sha256, "url": f"{archive.bucket}/uploads/{archive.sha256}.tar.gz"}
    stem = re.sub("[^a-z0-9]+", "-", name.lower())[:_READABLE_NAME].strip("-") or "job"
    return {"sha256": archive.sha256, "configMap": f"{stem}-upload-{secrets.token_hex(5)}"}


def config_map(archive: Archive, upload: Mapping[str, Any], namespace: str | None = None) -> Document | None:
    """The ConfigMap that `upload` names, with no owner, or None if the archive goes to a bucket."""
    if "configMap" not in upload:
        return None
    metadata = {"name": upload["configMap"], **({"namespace": namespace} if namespace else {})}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata | {"labels": {LABEL: "true"}},
        "immutable": True,
        "binaryData": {KEY: base64.b64encode(archive.content).decode()},
    }


async def store(api: Api, archive: Archive, owner: Subject) -> None:
    """Puts the archive where the owner's spec says. A ConfigMap is owned from its birth, so none is left behind."""
    ref = owner.ref
    upload = (owner.spec["template"] if ref.kind == "DispatchBatch" else owner.spec)["upload"]
    if (document := config_map(archive, upload, ref.namespace)) is None:
        await _put(archive, upload["url"])
        return
    document["metadata"]["ownerReferences"] = [reference_to(ref)]
    try:
        await api.call("POST", CONFIG_MAPS.path(ref.namespace), document)
    except ApiError as error:
        # The name is random, so only an earlier call for this owner can have taken it.
        if error.status != HTTPStatus.CONFLICT:
            raise ClusterError(f"cannot store the upload of {owner} in a ConfigMap: {error}") from None


async def _put(archive: Archive, url: str) -> None:
    try:
        from obstore import exceptions
        from obstore.store import from_url
    except ImportError:
        fix = "run `pip install obstore`, or install dispatch-operator[bucket]"
        raise InvalidArgumentError(f"an upload to {archive.bucket} needs obstore; {fix}") from None
    scheme, _, bucket, key = url.split("/", 3)
    try:
        await from_url(f"{scheme}//{bucket}").put_async(key, archive.content)
    except (exceptions.BaseError, OSError) as error:
        reason = str(error).partition("\n\nDebug source")[0]
        fix = "check that the bucket exists, and the credentials and endpoint in your environment"
        raise ClusterError(f"cannot store the upload in {archive.bucket}; {fix}: {reason}") from None


class _Capped(io.BytesIO):
    """Takes no more than fits in a ConfigMap."""

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self._listing = listing

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > MAX_IN_CLUSTER:
            raise self._listing.refusal(
                f"is over {size_text(MAX_IN_CLUSTER)} compressed, which is all that the cluster takes",
                f", or name a bucket with --upload-url or the variable {URL_VARIABLE}, such as s3://bucket/folder",
            )
        return super().write(data)


def _add(tar: tarfile.TarFile, listing: Listing, entry: Entry) -> None:
    info = tarfile.TarInfo(entry.name)
    info.mtime, info.mode = _MODIFIED, 0o755 if entry.runs else 0o644
    if entry.kind != "file":
        info.type, info.linkname = tarfile.DIRTYPE if entry.kind == "folder" else tarfile.SYMTYPE, entry.target
        tar.addfile(info)
        return
    try:
        with (listing.root / entry.name).open("rb") as file:
            # An editor may have saved it since it was listed.
            info.size = os.fstat(file.fileno()).st_size
            tar.addfile(info, file)
    except OSError as error:
        raise listing.unreadable(entry.name, error) from None
