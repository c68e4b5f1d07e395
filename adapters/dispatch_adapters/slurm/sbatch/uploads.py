"""Copies an upload from its ConfigMap to the shared file system. A namespace keeps each archive once, by its hash."""

import asyncio
import base64
import hashlib
import secrets
from shlex import quote
from weakref import WeakValueDictionary

from dispatch_adapters.slurm.sbatch import refusals
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.core.port import BackendError, JobRef, Reply, Request
from dispatch_operator.core.uploads import KEY, LABEL, UPLOAD_AGAIN
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import CONFIG_MAPS

# Where there is no sha256sum, a file of that name is trusted.
_IS_WHOLE = """\
is_whole() { [ -f "$1" ] && { ! command -v sha256sum >/dev/null || sha256sum <"$1" | grep -q "^$sha256"; }; }"""
# It is renamed into place, so that no rank reads half of it. printf is built in, so no limit on arguments applies.
_WRITE = """\
umask 077
trap 'rm -f "$draft"' EXIT
mkdir -p "${archive%/*}" && printf %s "$content" | base64 -d >"$draft" || exit
is_whole "$draft" || { echo "Input/output error: the copy differs from the original" >&2; exit 1; }
mv -f "$draft" "$archive\""""


def archive_path(directory: str, job: JobRef, sha256: str) -> str:
    return f"{directory.rstrip('/')}/{job.namespace}/uploads/{sha256}.tar.gz"


class UploadSender:
    def __init__(self, api: Api, shell: Shell, directory: str) -> None:
        self._api = api
        self._shell = shell
        self._directory = directory
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def send(self, request: Request) -> Reply | None:
        """Returns a refusal if the archive cannot be put in place. Nothing has been submitted by then."""
        upload = request.spec.upload
        if upload is None or upload.config_map is None:
            return None
        where = f"spec.upload: the ConfigMap {upload.config_map}"
        try:
            document = await self._api.get(CONFIG_MAPS.path(request.job.namespace, upload.config_map))
            # The operator may read every ConfigMap, and the job's author may not. So both get the same words.
            if document is None or LABEL not in document["metadata"].get("labels", {}):
                return Reply("fatal", f"{where} is gone, or lacks the label {LABEL}; {UPLOAD_AGAIN}")
            content = base64.b64decode(document.get("binaryData", {}).get(KEY, ""))
            if hashlib.sha256(content).hexdigest() != upload.sha256:
                return Reply("fatal", f"{where} has no {KEY} that matches sha256; {UPLOAD_AGAIN}")
            return await self._write(archive_path(self._directory, request.job, upload.sha256), upload.sha256, content)
        except BackendError as error:
            return Reply("temporary", f"cannot copy the upload: {error}")

    async def _write(self, path: str, sha256: str, content: bytes) -> Reply | None:
        start = f"archive={quote(path)} sha256={sha256}\n{_IS_WHOLE}\n"

        async def is_there() -> bool:
            return (await self._shell.run(f'{start}is_whole "$archive"')).status == 0

        if await is_there():
            return None
        # Of a batch's jobs one sends it, and the others wait for that one.
        async with self._turns.setdefault(path, asyncio.Lock()):
            if await is_there():
                return None
            values = f"draft=$archive.{secrets.token_hex(8)} content={base64.b64encode(content).decode()}\n"
            result = await self._shell.run(start + values + _WRITE)
        if result.status == 0:
            return None
        kind = refusals.classify(result)
        return Reply("fatal" if kind == "fatal" else "temporary", f"cannot copy the upload: {result.error_text}")
