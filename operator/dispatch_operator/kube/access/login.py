"""Keeps credentials fresh. However many requests need new ones at once, they are fetched once."""

import asyncio
import os
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import quote

from dispatch_operator.kube.access import AccessError, credentials, exec_plugin, tls
from dispatch_operator.kube.access.auth_providers import Provider
from dispatch_operator.kube.access.credentials import Credentials
from dispatch_operator.kube.access.entries import User
from dispatch_operator.kube.access.kubeconfig import Access


@dataclass(frozen=True, repr=False)
class Identity:
    """What a request carries."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext | bool
    made_from: tuple[bytes, ...]
    """The authority, certificate and key in `tls`."""
    expires: float


class Login:
    """Threads and event loops may share one."""

    def __init__(self, access: Access) -> None:
        self._cluster, self._user = access.cluster, access.user
        self._source = _source(access)
        self._identity: Identity | None = None
        self._pending: Future[Identity] | None = None
        self._lock = threading.Lock()

    @staticmethod
    def to(access: Access) -> "Login":
        """The Python client connects anew for each call, and a plugin may ask its user to log in each time it runs."""
        login = Login(access)
        if login._source is None:
            return login
        key = repr((access.cluster, access.cluster.authority(), access.user.model_dump(), access.user_source))
        return _SHARED.setdefault(key, login)

    async def identity(self, refused: Identity | None = None) -> Identity:
        """`refused` is one that got a 401."""
        with self._lock:
            if (pending := self._pending) is None:
                if (known := self._identity) and known is not refused and time.time() < known.expires:
                    return known
                pending = self._pending = Future()
                # A request that gives up must not end a login that others wait for, nor may a login delay our exit.
                pending.set_running_or_notify_cancel()
                threading.Thread(target=self._renew, args=(pending,), daemon=True).start()
        return await asyncio.wrap_future(pending)

    def _renew(self, pending: Future[Identity]) -> None:
        try:
            self._identity = self._fetch()
        except Exception as error:
            self._pending = None
            pending.set_exception(error)
        else:
            identity, self._pending = self._identity, None
            pending.set_result(identity)

    def _fetch(self) -> Identity:
        if not self._cluster.uses_tls:
            # Like kubectl, it sends no secret in the clear.
            return Identity(_impersonation(self._user), True, (), float("inf"))
        if self._source:
            return self._identify(self._source())
        try:
            return self._identify(credentials.stored(self._user))
        except AccessError:
            if self._identity is None:
                raise
            # The files may be halfway through being replaced.
            return replace(self._identity, expires=time.time() + 1)

    def _identify(self, given: Credentials) -> Identity:
        cluster, user = self._cluster, self._user
        made_from = (cluster.authority(), given.certificate, given.key)
        # Connections are pooled by context. So a new one leaves behind those that showed the old certificate.
        if self._identity and self._identity.made_from == made_from:
            context = self._identity.tls
        else:
            context = tls.trusting(made_from[0], "certificate-authority", insecure=cluster.insecure_skip_tls_verify)
            if user.client_certificate and not (user.client_certificate_data or user.client_key_data):
                tls.present(context, user.client_certificate, user.client_key)
            elif given.certificate or given.key:
                tls.present(context, given.certificate, given.key)
        authorization = (("Authorization", given.authorization),) if given.authorization else ()
        return Identity(authorization + _impersonation(user), context, made_from, given.expires)


_SHARED: dict[str, Login] = {}
if hasattr(os, "register_at_fork"):
    # A child has none of the threads that were logging in.
    os.register_at_fork(after_in_child=_SHARED.clear)


def _source(access: Access) -> Callable[[], Credentials] | None:
    """None if the kubeconfig has the credentials itself, which kubectl prefers."""
    user = access.user
    if user.token or user.token_file or user.username or not access.cluster.uses_tls:
        return None
    if user.auth_provider:
        provider = Provider(user.auth_provider, access.user_source)

        def with_certificate() -> Credentials:
            own = credentials.stored(user)
            return replace(provider(), certificate=own.certificate, key=own.key)

        return with_certificate
    return partial(exec_plugin.run, user.exec, access.cluster) if user.exec and not user.has_certificate else None


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [("Impersonate-Extra-" + quote(key, safe="!#$&'*+^`|"), value) for value in values]
    return tuple((name, value) for name, value in headers if value)
