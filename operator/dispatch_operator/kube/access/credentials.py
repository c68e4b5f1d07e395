"""What proves who we are, and the kinds of it that a kubeconfig holds itself or keeps in files."""

import base64
import math
import time
from dataclasses import dataclass, field

from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.entries import User, read

REREAD_SECONDS = 60
"""The kubelet replaces a pod's token at least two minutes before it expires."""


@dataclass(frozen=True)
class Credentials:
    authorization: str = field(default="", repr=False)
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    expires: float = math.inf
    """By the wall clock, which goes on while a laptop sleeps."""


def bearer(token: str, source: str) -> str:
    if not (token := token.strip()) or not token.isprintable():
        raise AccessError(f"{source} must give a token on one line")
    return f"Bearer {token}"


def stored(user: User) -> Credentials:
    authorization = f"Bearer {user.token}" if user.token else ""
    if user.token_file:
        try:
            token = read(user.token_file, "tokenFile").decode(errors="replace")
            authorization = bearer(token, f"the tokenFile {user.token_file}")
        except AccessError:
            if not user.token:
                raise
    if user.username and not authorization:
        authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    certificate = key = b""
    if user.has_certificate:
        certificate = user.client_certificate_data or read(user.client_certificate, "client-certificate")
        key = user.client_key_data or read(user.client_key, "client-key")
    return Credentials(authorization, certificate, key, time.time() + REREAD_SECONDS)
