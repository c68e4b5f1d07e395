"""A kubeconfig's `auth-provider`, which came before credential plugins.

The `kubernetes` library refreshes an OIDC token without checking the issuer's certificate, and then drops the new
refresh token, which leaves kubectl with one that is spent.
"""

import asyncio
import base64
import json
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote_plus

import aiohttp
import yaml

from dispatch_operator.kube.access import AccessError, tls
from dispatch_operator.kube.access.credentials import Credentials, bearer
from dispatch_operator.kube.access.entries import AuthProvider, read
from dispatch_operator.kube.access.kubeconfig import read_file
from dispatch_operator.kube.access.proxies import proxy_to

_MARGIN_SECONDS = 10
_REQUEST_SECONDS = 30


class _Dumper(yaml.SafeDumper):
    """It also quotes the text that only kubectl would take for something else, such as `y` and `1e3`."""


_Dumper.add_implicit_resolver("!quoted", re.compile(r"[yYnN]$|[-+.0-9]"), list("yYnN-+.0123456789"))


class Provider:
    def __init__(self, provider: AuthProvider, source: tuple[Path, str] | None) -> None:
        self._name, self._source = provider.name, source
        self._config = {name: value for name, value in provider.config.items() if value}

    def __call__(self) -> Credentials:
        if self._name not in ("oidc", "gcp"):
            raise AccessError(f"the kubeconfig's auth-provider {self._name!r} is not supported; use an exec plugin")
        try:
            return self._oidc() if self._name == "oidc" else asyncio.run(self._gcp())
        except KeyError as error:
            raise AccessError(f"the auth-provider {self._name} got no token, for lack of {error}") from None
        except aiohttp.ClientResponseError as error:
            # Its own text may have a proxy's password.
            answer = f"{error.request_info.real_url.host} answered {error.status} {error.message}"
            raise AccessError(f"the auth-provider {self._name} got no token ({answer}); log in again") from None
        except (aiohttp.ClientError, OSError, ValueError, TypeError) as error:
            raise AccessError(f"the auth-provider {self._name} got no token ({str(error) or 'timed out'})") from None

    async def _gcp(self) -> Credentials:
        from kubernetes.aio.client import Configuration
        from kubernetes.aio.config import load_kube_config_from_dict

        entries = {
            "clusters": [{"name": "only", "cluster": {}}],
            "users": [{"name": "only", "user": {"auth-provider": {"name": "gcp", "config": dict(self._config)}}}],
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        }
        await cast(Any, load_kube_config_from_dict)(entries, "only", configuration := Configuration())
        return Credentials(configuration.api_key["BearerToken"])

    def _oidc(self) -> Credentials:
        if _expiry(self._config.get("id-token")) <= time.time():
            # kubectl may have spent our refresh token since, and saved the next.
            self._config |= {name: value for name, value in self._saved()[1].items() if value}
        if _expiry(self._config.get("id-token")) <= time.time():
            self._config |= (tokens := asyncio.run(_refreshed(self._config)))
            self._save(tokens)
        token = self._config["id-token"]
        return Credentials(bearer(token, "the auth-provider oidc"), expires=_expiry(token))

    def _saved(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The user's file as it is now, and the provider's settings within it."""
        document = (self._source and read_file(self._source[0])) or {}
        for entry in document.get("users") or ():
            if self._source and entry.get("name") == self._source[1]:
                return document, entry["user"]["auth-provider"]["config"]
        return document, {}

    def _save(self, tokens: Mapping[str, str]) -> None:
        document, config = self._saved()
        path = self._source and self._source[0].resolve()
        # A file that is mounted from a Secret cannot be written. The tokens then last as long as this process.
        if config and path and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
            config.update(tokens)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}", delete=False) as draft:
                yaml.dump(document, draft, _Dumper, sort_keys=False)
            shutil.copymode(path, draft.name)
            with suppress(OSError, AttributeError):
                # Under sudo the file must not become root's.
                os.chown(draft.name, path.stat().st_uid, path.stat().st_gid)
            Path(draft.name).replace(path)


def _expiry(token: str | None) -> float:
    if not token:
        return 0
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", math.inf)) - _MARGIN_SECONDS
    except (ValueError, AttributeError):
        raise ValueError("its id-token is not a JWT") from None


async def _refreshed(config: Mapping[str, str]) -> dict[str, str]:
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client = {"client_id": config["client-id"], "client_secret": config.get("client-secret", "")}
    field = "idp-certificate-authority"
    authority = base64.b64decode(config.get(f"{field}-data", ""))
    context = tls.trusting(authority or (read(config[field], field) if field in config else b""), field)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS), raise_for_status=True) as session:

        async def ask(method: str, url: str, **options: Any) -> Any:
            async with session.request(method, url, ssl=context, proxy=proxy_to(url, os.environ), **options) as answer:
                return await answer.json(content_type=None)

        issuer = await ask("GET", config["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration")
        basic = aiohttp.encode_basic_auth(*map(quote_plus, client.values()))
        try:
            tokens = await ask("POST", issuer["token_endpoint"], data=form, headers={"Authorization": basic})
        except aiohttp.ClientResponseError:
            # Issuers differ in where they expect the client's name, so Go tries both places.
            in_form = {name: value for name, value in client.items() if value}
            tokens = await ask("POST", issuer["token_endpoint"], data=form | in_form)
    return {"id-token": tokens["id_token"], "refresh-token": tokens.get("refresh_token") or form["refresh_token"]}
