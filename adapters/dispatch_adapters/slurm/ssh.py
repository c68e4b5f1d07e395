"""One reused SSH connection. Its key and known hosts come only from the Secret, never from an agent or ~/.ssh."""

import asyncio
import base64
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from dispatch_adapters.slurm.settings import SshLogin
from dispatch_adapters.slurm.shell import NotSentError
from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import SECRETS

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection, SSHClientProcess

KEY, KNOWN_HOSTS = "ssh-privatekey", "known_hosts"
_CONNECT_SECONDS = 20
_SESSION_TRIES, _SESSION_PAUSE_SECONDS = 50, 0.1
# Sites ban an address that fails to log in too often.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 1.0, 60.0


class Ssh:
    """asyncssh is imported on first use, as it is slow to load."""

    def __init__(self, login: SshLogin, api: Api) -> None:
        self._login = login
        self._api = api
        self._where = f"{login.user}@{login.host}:{login.port}"
        self._secret = f"Secret {login.secret.namespace}/{login.secret.name}"
        self._connection: SSHClientConnection | None = None
        self._connecting = asyncio.Lock()
        self._failure, self._pause, self._retry_at = "", _FIRST_PAUSE_SECONDS, 0.0

    async def connect(self) -> None:
        async with self._connecting:
            if self._connection and not self._connection.is_closed():
                return
            if time.monotonic() >= self._retry_at:
                try:
                    self._connection, self._pause = await self._log_in(), _FIRST_PAUSE_SECONDS
                    return
                except BackendError as error:
                    self._failure = f"cannot log in to {self._where}: {error}"
                    self._retry_at = time.monotonic() + self._pause
                    self._pause = min(self._pause * 2, _MAX_PAUSE_SECONDS)
            raise NotSentError(self._failure)

    async def exchange(self, script: bytes) -> tuple[bytes, bytes]:
        import asyncssh

        try:
            process = await self._session()
            try:
                return await process.communicate(script)
            finally:
                process.close()
        except (asyncssh.Error, OSError) as error:
            raise BackendError(f"the connection to {self._where} failed: {error}") from error

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    async def _session(self) -> "SSHClientProcess[bytes]":
        """sshd limits the sessions of a connection, and still counts one for a moment after it has closed."""
        import asyncssh

        for _ in range(_SESSION_TRIES):
            if self._connection is None or self._connection.is_closed():
                raise NotSentError(f"the connection to {self._where} was closed")
            with suppress(asyncssh.ChannelOpenError):
                # The user's login shell may be csh, so it is given nothing to interpret.
                return await self._connection.create_process("/bin/sh", encoding=None)
            await asyncio.sleep(_SESSION_PAUSE_SECONDS)
        raise NotSentError(f"{self._where} refuses to open a session; see MaxSessions in its sshd_config")

    async def _log_in(self) -> "SSHClientConnection":
        import asyncssh

        key, hosts = await self._credentials()
        try:
            identity = asyncssh.import_private_key(key)
        except ValueError as error:
            raise BackendError(f"{KEY} in {self._secret} must be a private key with no passphrase: {error}") from None
        try:
            return await asyncssh.connect(
                self._login.host,
                self._login.port,
                username=self._login.user,
                client_keys=[identity],
                known_hosts=asyncssh.import_known_hosts(hosts.decode()),
                config=None,
                agent_path=None,
                x509_trusted_certs=None,
                gss_host=None,
                preferred_auth="publickey",
                connect_timeout=_CONNECT_SECONDS,
                keepalive_interval=15,
            )
        except asyncssh.HostKeyNotVerifiable:
            fix = "if the key really has changed, put the new one there"
            raise BackendError(f"its host key is not in {KNOWN_HOSTS} of {self._secret}; {fix}") from None
        except ValueError as error:
            raise BackendError(f"{KNOWN_HOSTS} in {self._secret}, or the host's name, is malformed: {error}") from None
        except (asyncssh.Error, OSError) as error:
            raise BackendError(str(error) or "it did not answer") from error

    async def _credentials(self) -> tuple[bytes, bytes]:
        """Read for each login, so that a replaced key reaches the jobs that are already running."""
        secret = await self._api.get(SECRETS.path(self._login.secret.namespace, self._login.secret.name))
        if secret is None:
            raise BackendError(f"there is no {self._secret}; create it, with {KEY} and {KNOWN_HOSTS}")
        values = {name: base64.b64decode((secret.get("data") or {}).get(name) or "") for name in (KEY, KNOWN_HOSTS)}
        for name, value in values.items():
            if not value.strip():
                raise BackendError(f"{self._secret} has no {name}; add it")
        return values[KEY], values[KNOWN_HOSTS]
