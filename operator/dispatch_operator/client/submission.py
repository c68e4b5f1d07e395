"""Plans one manifest, and creates its job or batch at most once, with the folder that is uploaded for it."""

import asyncio
import copy
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from dispatch_operator.api.names import GROUP, LABEL_LIMIT
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.client import edits, upload
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClusterError, NameTakenError, RefusedError
from dispatch_operator.client.manifests.drafts import Draft, in_cluster
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.client.manifests.top_level import USER_METADATA, first_problem
from dispatch_operator.client.subjects import StoredBatch, StoredJob, Subject
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.refusals import reply_to
from dispatch_operator.kube.resources import Document, only

T = TypeVar("T")

REQUEST_ANNOTATION = f"{GROUP}/request"
"""Random, so that after a create with no answer we can tell our object from another of its name."""
_UNANSWERED_SECONDS = 60
_MAX_PAUSE_SECONDS = 5
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
# Longer than the API server's five, since we do not try a second name.
_SUFFIX_LENGTH = 8


@dataclass(frozen=True)
class Proposal:
    """A job or batch that is named and planned, and not yet created."""

    document: Document
    draft: Draft
    verdict: Plan | Refusal
    archive: upload.Archive | None

    def plan(self) -> Plan:
        if isinstance(self.verdict, Refusal):
            raise RefusedError(self.draft.title, self.verdict)
        return self.verdict


def pack_for(manifest: Manifest, folder: str | os.PathLike[str], url: str | None = None) -> upload.Archive:
    return upload.pack(folder, upload.bucket_for(_template(manifest.document), url))


def completed(manifest: Manifest, archive: upload.Archive | None) -> Manifest:
    """A copy with a name and `upload`, and without what a server has added. A malformed one is left to the planner."""
    if first_problem(manifest):
        return manifest
    metadata = only(manifest.metadata, *USER_METADATA)
    prefix = metadata.pop("generateName", "")
    if metadata.get("name") is None:
        suffix = "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(_SUFFIX_LENGTH))
        metadata["name"] = prefix[: LABEL_LIMIT - _SUFFIX_LENGTH] + suffix
    document = only(manifest.document, "apiVersion", "kind") | {"metadata": metadata}
    document["spec"] = spec = copy.copy(manifest.document["spec"])
    if archive and isinstance(spec, dict):
        field = {"upload": upload.field(archive, metadata["name"])}
        if document["kind"] == StoredJob.KIND:
            spec |= field
        elif isinstance(spec.get("template"), dict):
            spec["template"] = spec["template"] | field
    return Manifest(manifest.place, document)


async def propose(
    api: Api,
    connection: Connection,
    manifest: Manifest,
    archive: upload.Archive | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Proposal:
    """Only reads. The name is made here, as a create with generateName could not be repeated safely."""
    [proposal] = await propose_all(api, connection, [(manifest, archive)], limits)
    return proposal


async def propose_all(
    api: Api, connection: Connection, packed: Sequence[tuple[Manifest, upload.Archive | None]], limits: Limits
) -> list[Proposal]:
    """They are planned together, so that a cycle among them is found."""
    manifests = [completed(manifest, archive) for manifest, archive in packed]
    drafts = [Draft.from_manifest(manifest, connection, limits) for manifest in manifests]
    drafts, inputs = await in_cluster(api, drafts, connection)
    return [
        Proposal(manifest.document, draft, inputs.plan(draft), archive)
        for manifest, draft, (_, archive) in zip(manifests, drafts, packed, strict=True)
    ]


async def submit(api: Api, proposal: Proposal) -> Subject:
    """A refused proposal raises RefusedError, and creates nothing."""
    proposal.plan()
    spec = proposal.document["spec"]
    # With a ttl, a job could run and be deleted between a create whose answer is lost and its repeat.
    in_two_steps = proposal.archive is not None or spec.get("ttlAfterFinished") is not None
    if not in_two_steps:
        return await _create(api, proposal, spec)
    subject = await _create(api, proposal, spec | {"planOnly": True})
    try:
        if proposal.archive:
            await upload.store(api, proposal.archive, subject)
        if spec.get("planOnly"):
            return subject
        return await _until_answered(lambda: edits.patch(api, subject, _without_plan_only), str(subject))
    except BaseException:
        # If this fails too, the first error is the one to report.
        with suppress(ApiError):
            await api.call("DELETE", subject.path, {"preconditions": {"uid": subject.ref.uid}})
        raise


async def _create(api: Api, proposal: Proposal, spec: Document) -> Subject:
    draft, request = proposal.draft, secrets.token_hex(16)
    kind = StoredBatch if draft.kind == StoredBatch.KIND else StoredJob
    metadata = proposal.document["metadata"] | {"namespace": draft.namespace}
    metadata["annotations"] = (metadata.get("annotations") or {}) | {REQUEST_ANNOTATION: request}
    document = proposal.document | {"metadata": metadata, "spec": spec}

    async def create() -> Subject:
        try:
            # Strict, or CRDs of an earlier release would drop a field such as `upload` and run the job without it.
            path, manager = kind.RESOURCE.path(draft.namespace), edits.FIELD_MANAGER
            return kind(await api.call("POST", path, document, fieldManager=manager, fieldValidation="Strict"))
        except ApiError as error:
            # A repeat may be refused for a quota that the first create has filled.
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.FORBIDDEN):
                raise
            if not (found := await api.get(kind.RESOURCE.path(draft.namespace, draft.name))):
                raise
        if found["metadata"].get("annotations", {}).get(REQUEST_ANNOTATION) != request:
            fix = "choose another name, or delete it first"
            raise NameTakenError(f"{draft.title} already exists in the namespace {draft.namespace}; {fix}")
        return kind(found)

    return await _until_answered(create, draft.title)


async def _until_answered(write: Callable[[], Awaitable[T]], title: str) -> T:
    """`write` must be safe to repeat."""
    deadline, pause = time.monotonic() + _UNANSWERED_SECONDS, 0.1
    while True:
        try:
            return await write()
        except ApiError as error:
            if reply_to(error).result != "no-answer":
                raise ClusterError(f"{title} was not submitted: {error}") from None
            if time.monotonic() >= deadline:
                doubt = f"{title} may or may not be submitted; look for it before you submit it again"
                raise ClusterError(f"{doubt}: {error}") from None
        await asyncio.sleep(pause)
        pause = min(pause * 2, _MAX_PAUSE_SECONDS)


def _without_plan_only(subject: Subject) -> Document | None:
    return {"spec": {"planOnly": None}} if subject.spec.get("planOnly") else None


def _template(document: Document) -> Document:
    spec = document.get("spec")
    template = spec.get("template") if isinstance(spec, dict) and document["kind"] == StoredBatch.KIND else spec
    return template if isinstance(template, dict) else {}
