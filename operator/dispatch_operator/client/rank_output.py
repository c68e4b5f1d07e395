"""Gets one rank's output from wherever its backend keeps it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus

from dispatch_operator.api import names
from dispatch_operator.api.history import Execution
from dispatch_operator.api.plan import Address
from dispatch_operator.backends import Connections
from dispatch_operator.client.errors import ClusterError, NoOutputYetError, NotFoundError, OutputGoneError
from dispatch_operator.client.subjects import StoredJob, fetch_again
from dispatch_operator.core import kept_output
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.job.objects import recorded_objects
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.submit.cleanup import last_ended
from dispatch_operator.core.kept_output import KeptOutput
from dispatch_operator.core.ownership import is_owned_by
from dispatch_operator.core.port import BackendError, KeepsOutput
from dispatch_operator.core.progress import without_markers
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import CONFIG_MAPS, PODS, Document

_POLL_SECONDS = 2
_KEPT_POLLS, _KEPT_POLL_SECONDS = 10, 0.5
_JUST_ENDED = timedelta(minutes=1)
# What the kubelet sends in place of a log that it has removed.
_LOG_REMOVED = (b"unable to retrieve container logs for ", b"failed to try resolving symlinks in path ")


def rank_output(
    api: Api, job: StoredJob, execution: Execution, rank: int, *, follow: bool, on_note: Callable[[str], None]
) -> AsyncIterator[bytes]:
    if (resolved := job.resolved_at(execution.submission)) is None:
        raise job.unreadable_error()
    check_rank(job, rank)
    if resolved.gang and not (execution.placed_at or execution.cause):
        # A TrainJob's rank waits in its main container, whose empty log would end when the attempt is given back.
        raise _not_started(job, rank)
    source = partial(_from_scheduler, resolved.backend) if resolved.backend.outside else _from_pod
    return _or_kept(source(api, job, execution, rank, follow), api, job, execution, rank, on_note)


def check_rank(job: StoredJob, rank: int) -> None:
    if job.record.plan and rank >= (nodes := job.record.plan.resolved.nodes):
        raise NotFoundError(f"{job} has no rank {rank}; its ranks go from 0 to {nodes - 1}")


def as_written(line: bytes) -> bytes:
    """Without the mark with which `hangTimeout` ends an unfinished line, and the helpers' reports of progress."""
    return without_markers(line).removesuffix(LINE_BREAK.encode())


async def _or_kept(
    live: AsyncIterator[bytes],
    api: Api,
    job: StoredJob,
    execution: Execution,
    rank: int,
    on_note: Callable[[str], None],
) -> AsyncIterator[bytes]:
    try:
        first = await anext(live, b"")
    except (OutputGoneError, NotFoundError, ApiError):
        if (
            not (execution.cause or execution.provisional)
            or (kept := await kept_end(api, job, execution, rank)) is None
        ):
            raise
        on_note(f"the log of rank {rank} of execution {execution.id} is gone or out of reach; this is its kept end")
        yield kept
        return
    yield first
    async for chunk in live:
        yield chunk


async def kept_end(api: Api, job: StoredJob, execution: Execution, rank: int) -> bytes | None:
    """The operator writes it a moment after the rank has ended, so this may wait for that."""
    just_ended = datetime.now(UTC) - (execution.ended_at or datetime.now(UTC)) < _JUST_ENDED
    latest = [one.id for one in last_ended(job.record)]
    polls_left = _KEPT_POLLS if just_ended and execution.id in latest else 0
    while True:
        try:
            stored = await api.get(CONFIG_MAPS.path(job.ref.namespace, kept_output.name_for(job.ref)))
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            gone = f"the log of rank {rank} of execution {execution.id} is gone, and you may not read what was kept"
            raise OutputGoneError(f"{gone} ({error})", _in_record(execution, rank)) from None
        owned = stored and is_owned_by(job.ref, stored)
        kept = KeptOutput.from_document(stored) if stored and owned else KeptOutput()
        if execution.id in kept.complete or not polls_left:
            return kept.texts.get(kept_output.key_for(execution.id, rank))
        polls_left -= 1
        await asyncio.sleep(_KEPT_POLL_SECONDS)


def _in_record(execution: Execution, rank: int) -> str:
    return execution.output if rank == execution.rank else ""


async def find_pod(api: Api, job: StoredJob, execution: Execution, rank: int) -> Document | None:
    """The rank's pod, if it exists and has a node."""
    labels = {
        names.UID_LABEL: job.ref.uid,
        names.SUBMISSION_LABEL: execution.submission,
        names.ATTEMPT_LABEL: execution.attempt,
    }
    recorded = {
        entry.fingerprint
        for submission, attempt in attempts(job.record)
        for entry in recorded_objects(submission, attempt)
        if (entry.submission, entry.attempt, entry.rank) == (execution.submission, execution.attempt, rank)
    }
    async for pod in api.list(PODS, job.ref.namespace, ",".join(f"{key}={value}" for key, value in labels.items())):
        metadata = pod["metadata"]
        # The record forgets the UIDs of old attempts. Then only the label tells which rank a pod ran.
        if (
            fingerprint(metadata["uid"]) in recorded
            if recorded
            else metadata["labels"].get(names.RANK_LABEL) == str(rank)
        ):
            return pod if "nodeName" in pod["spec"] else None
    return None


def main_container(pod: Document) -> str:
    return str(pod["metadata"].get("annotations", {}).get(names.MAIN_ANNOTATION, "main"))


def log_path(job: StoredJob, pod: Document) -> str:
    return f"{PODS.path(job.ref.namespace, pod['metadata']['name'])}/log"


async def _from_pod(api: Api, job: StoredJob, execution: Execution, rank: int, follow: bool) -> AsyncIterator[bytes]:
    if pod := await find_pod(api, job, execution, rank):
        try:
            chunks = api.chunks(log_path(job, pod), {"container": main_container(pod), "follow": str(follow).lower()})
            if not (first := await anext(chunks, b"")).startswith(_LOG_REMOVED):
                yield first
                async for chunk in chunks:
                    yield chunk
                return
        except ApiError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise
    if not (execution.cause or execution.provisional):
        raise _not_started(job, rank)
    gone = f"the output of rank {rank} of execution {execution.id} went with its pod"
    raise OutputGoneError(gone, _in_record(execution, rank))


def connect_for_output(api: Api, address: Address) -> KeepsOutput:
    """The adapter, with this user's credentials and not the operator's."""
    backend = Connections(Cluster(api), wake=lambda _key: None).connect(address)
    if not isinstance(backend, KeepsOutput):
        raise NotFoundError(f"the adapter {address.adapter} keeps no whole output; see the execution's detail")
    return backend


async def _from_scheduler(
    address: Address, api: Api, job: StoredJob, execution: Execution, rank: int, follow: bool
) -> AsyncIterator[bytes]:
    offset = 0
    try:
        backend = connect_for_output(api, address)
        while True:
            # Checked before the read, so that nothing written before the end is missed.
            last = not follow or _has_ended(job, execution)
            while chunk := await backend.read_output(job.ref, execution.id, rank, offset):
                offset += len(chunk)
                yield chunk
            if last:
                return
            await asyncio.sleep(_POLL_SECONDS)
            job = await fetch_again(api, job)
    except BackendError as error:
        raise ClusterError(f"the output cannot be read from backend {address.name}: {error}") from None


def _not_started(job: StoredJob, rank: int) -> NoOutputYetError:
    return NoOutputYetError(f"rank {rank} of {job} has not started: {job.record.message}")


def _has_ended(job: StoredJob, execution: Execution) -> bool:
    return all(other.cause for other in job.record.executions if other.id == execution.id)
