"""Credentials that the kubeconfig has or names. `lab.outcome` checks each against kubectl."""

import base64
import json
import time

import pytest
import yaml
from aiohttp import web

from access.certificates import ADDRESSES, AUTHORITY, encoded, issue
from access.lab import Seen
from dispatch_operator.kube.access import credentials
from dispatch_operator.kube.api import Api, ApiError

ME = issue("me", AUTHORITY)
CERTIFICATE = {"client-certificate-data": encoded(ME.pem), "client-key-data": encoded(ME.key)}


@pytest.mark.parametrize(
    ("user", "seen"),
    [
        ({"username": "me", "password": "pä:ss"}, Seen(authorization=f"Basic {encoded('me:pä:ss')}")),
        (CERTIFICATE, Seen(authorization=None, certificate="me")),
        (CERTIFICATE | {"token": "secret"}, Seen(certificate="me")),
        ({"client-certificate": "me.pem", "client-key-data": encoded(ME.key)}, Seen("main", "default", None, "me")),
        ({"token": "secret", "tokenFile": "token"}, Seen(authorization="Bearer kept")),
        ({"token": "secret", "tokenFile": "gone"}, Seen()),
    ],
)
def test_each_kind_of_credential_is_sent(lab, user, seen):
    lab.write(".kube/token", " kept\r\n")
    lab.write(".kube/me.pem", ME.pem)
    lab.configure(user)
    assert lab.outcome() == seen


def test_every_request_acts_as_whom_the_kubeconfig_says(lab):
    extra = {"acme.test/pro%ject": ["a", "b"]}
    lab.configure({"token": "secret", "as": "zoë", "as-uid": "7", "as-groups": ["x", "y, z"], "as-user-extra": extra})
    acts_as = {"user": ["zoë"], "uid": ["7"], "group": ["x", "y, z"], "extra-acme.test%2fpro%25ject": ["a", "b"]}
    assert lab.outcome() == Seen(acts_as=acts_as)


def test_no_secret_is_sent_in_the_clear(lab):
    lab.configure({"token": "secret", "as": "zoe"}, lab.server("plain", tls=False))
    assert lab.outcome() == Seen("plain", authorization=None, acts_as={"user": ["zoe"]})


def test_what_kubectl_finds_redundant_is_still_accepted(lab):
    both = {"certificate_authority": "gone", "insecure_skip_tls_verify": True}
    lab.configure({"token": "secret", "username": "me", "password": "unused"}, **both)
    assert lab.ours() == Seen()


async def test_one_stray_401_is_not_noticed_and_the_body_is_sent_again(lab):
    lab.configure()
    lab.main.accepts = lambda _: len(lab.seen) % 2 == 0
    async with Api() as api, api.new_session() as session:
        assert (await api.call("POST", "/jobs", {"a": 1}))["body"] == '{"a": 1}'
        async with session.post(f"{api.server}/jobs", json={"b": 2}) as response:
            assert (await response.json())["body"] == '{"b": 2}'
    assert lab.seen == [Seen()] * 4


async def test_a_second_401_is_an_error_and_the_same_token_serves_again_later(lab):
    lab.configure()
    lab.main.accepts = lambda _: len(lab.seen) > 2
    async with Api() as api:
        with pytest.raises(ApiError, match="Unauthorized") as caught:
            await api.get("/version")
        assert (caught.value.status, len(lab.seen)) == (401, 2)
        assert await api.get("/version")


async def test_a_401_brings_new_credentials_from_the_kubeconfig_but_not_those_of_another_server(lab):
    lab.configure()
    async with Api() as api:
        lab.main.accepts = lambda seen: seen.authorization == "Bearer new"
        lab.configure({"token": "new"}, lab.server("other"))
        with pytest.raises(ApiError):
            await api.get("/version")
        assert lab.seen == [Seen()] * 2
        lab.configure({"token": "new"})
        assert await api.get("/version")


@pytest.fixture(params=["tokenFile", "pod"])
def token(request, lab, monkeypatch):
    path = lab.write("account/token", "first")
    if request.param == "pod":
        lab.write("account/ca.crt", AUTHORITY.pem)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", lab.main.url.rpartition(":")[2])
    else:
        lab.configure({"tokenFile": str(path)})
    return path


async def test_a_token_file_is_read_again_after_a_401(lab, token):
    async with Api() as api:
        token.write_text("second")
        lab.main.accepts = lambda seen: seen.authorization == "Bearer second"
        await api.get("/version")
    assert [seen.authorization for seen in lab.seen] == ["Bearer first", "Bearer second"]


async def test_a_token_file_is_read_again_as_it_ages_and_may_be_empty_meanwhile(lab, token, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    async with Api() as api:
        for text in ("second", ""):
            token.write_text(text)
            await api.get("/version")
    assert [seen.authorization for seen in lab.seen] == ["Bearer second"] * 2


async def test_a_certificate_file_that_is_replaced_is_used_though_connections_are_open(lab, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    lab.configure({"client-certificate": "me.pem", "client-key": "me.pem"})
    lab.write(".kube/me.pem", ME.pem + ME.key)
    async with Api() as api:
        await api.get("/version")
        renewed = issue("renewed", AUTHORITY)
        lab.write(".kube/me.pem", renewed.pem + renewed.key)
        await api.get("/version")
    assert [seen.certificate for seen in lab.seen] == ["me", "renewed"]


def jwt(seconds):
    # The question marks come out as characters that only the URL-safe alphabet has.
    claims = json.dumps({"exp": int(time.time() + seconds), "name": "??????"}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


@pytest.fixture
def issuer(lab):
    """It takes each refresh token once, and the client's secret only in the form."""
    server = lab.server("issuer")
    server.token, server.refreshes = jwt(3600), 0

    async def describe(request):
        return web.json_response({"token_endpoint": f"{server.url}/token"})

    async def refresh(request):
        expected = {"grant_type": "refresh_token", "refresh_token": f"r{server.refreshes}"}
        if dict(await request.post()) != expected | {"client_id": "cli", "client_secret": "shh"}:
            return web.json_response({"error": "invalid_grant"}, status=400)
        server.refreshes += 1
        return web.json_response(
            {"access_token": "a", "id_token": server.token, "refresh_token": f"r{server.refreshes}"}
        )

    def configure(token, authority=AUTHORITY):
        settings = {"idp-issuer-url": server.url, "idp-certificate-authority-data": encoded(authority.pem)}
        settings |= {"client-id": "cli", "client-secret": "shh", "id-token": token, "refresh-token": "r0"}
        return lab.configure({"auth-provider": {"name": "oidc", "config": settings}})

    server.pages, server.configure = {"/.well-known/openid-configuration": describe, "/token": refresh}, configure
    return server


def test_an_oidc_token_is_used_while_it_lasts(lab, issuer):
    issuer.configure(token := jwt(120))
    assert (lab.outcome(), issuer.refreshes) == (Seen(authorization=f"Bearer {token}"), 0)


def test_an_oidc_token_is_refreshed_and_kubectl_can_go_on_from_there(lab, issuer):
    (path := issuer.configure(jwt(-60))).chmod(0o640)
    # Unless it stays in quotes, kubectl takes this name for `true`.
    path.write_text(path.read_text().replace(": main", ': "y"'))
    assert lab.ours() == lab.of_kubectl() == Seen(authorization=f"Bearer {issuer.token}")
    saved = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert (issuer.refreshes, saved["refresh-token"], path.stat().st_mode & 0o777) == (1, "r1", 0o640)


def test_a_refresh_token_goes_to_no_issuer_that_is_not_trusted(lab, issuer):
    issuer.configure(jwt(-60), issue("another", authority=True, hosts=ADDRESSES))
    assert (lab.outcome(), issuer.refreshes) == (None, 0)
    assert "the auth-provider oidc got no token" in lab.error()


def test_a_spent_refresh_token_asks_for_a_new_login(lab, issuer):
    issuer.configure(jwt(-60))
    issuer.refreshes = 1
    assert lab.outcome() is None
    assert lab.error().endswith("(127.0.0.1 answered 400 Bad Request); log in again")


def test_the_gcp_provider_that_kubectl_has_dropped_still_works(lab):
    answer = json.dumps({"credential": {"access_token": "google", "token_expiry": "2999-01-01T00:00:00Z"}})
    lab.configure({"auth-provider": {"name": "gcp", "config": {"cmd-path": "echo", "cmd-args": f"'{answer}'"}}})
    assert lab.ours() == Seen(authorization="Bearer google")
