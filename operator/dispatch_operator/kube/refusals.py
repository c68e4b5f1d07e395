"""Sorts the failure of a create into a temporary refusal, a fatal one, or no answer."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Literal

from dispatch_operator.core.port import Object, Reply
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import Document

_TEMPORARY = (HTTPStatus.UNAUTHORIZED, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
_TEMPORARY_FORBIDDEN = (
    "exceeded quota",
    # These happen in a new namespace, and soon end by themselves.
    "status unknown for quota",
    "error looking up service account",
    # From the admission plugins of a server that has just started.
    "not yet ready to handle request",
)


async def create(api: Api, path: str, body: Document, **query: str) -> Document:
    """A server that has just started denies every right until it has read the roles. That must not fail a job."""
    try:
        return await api.call("POST", path, body, **query)
    except ApiError as denied:
        if denied.status != HTTPStatus.FORBIDDEN or "cannot create resource" not in str(denied):
            raise
        try:
            await api.send("GET", "/readyz", None, {}, {})
        except ApiError:
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, f"the API server is not ready, and said: {denied}") from None
    # It may have become ready only just now.
    return await api.call("POST", path, body, **query)


def refusal_in(message: str) -> Literal["temporary", "fatal"] | None:
    """For another controller's create, of which we have only its Event's words."""
    if any(sign in message for sign in _TEMPORARY_FORBIDDEN):
        return "temporary"
    return "fatal" if " is forbidden: " in message else None


def reply_to(error: ApiError, created: Sequence[Object] = ()) -> Reply:
    words = str(error)
    if error.too_large:
        return Reply(
            "fatal", f"{words}; the object is larger than the cluster stores, so make the spec smaller", created
        )
    if error.status in (0, HTTPStatus.REQUEST_TIMEOUT) or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Reply("no-answer", words, created)
    temporary = error.status == HTTPStatus.FORBIDDEN and any(sign in words for sign in _TEMPORARY_FORBIDDEN)
    return Reply("temporary" if temporary or error.status in _TEMPORARY else "fatal", words, created)
