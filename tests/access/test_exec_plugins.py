"""Credential plugins. `lab.outcome` checks each against kubectl."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import pytest

from access.certificates import AUTHORITY, encoded, issue
from access.lab import Seen
from dispatch_operator.client.connection import Connection
from dispatch_operator.kube.api import Api, ApiError

V1 = "client.authentication.k8s.io/v1"
SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
printf '%s\\n' "$KUBERNETES_EXEC_INFO" | grep . >> runs
{first}
cat answer
"""


class Plugin:
    def __init__(self, lab):
        self._lab, self.runs_file = lab, lab.write(".kube/bin/runs", "")
        self.gives(token="secret")

    def configure(self, first="", user=(), cluster=(), **fields):
        self._lab.write(".kube/bin/plugin", SCRIPT.format(first=first)).chmod(0o755)
        plugin = {"apiVersion": V1, "command": "./bin/plugin", "interactiveMode": "IfAvailable", "env": None} | fields
        self._lab.configure({"exec": plugin, **dict(user)}, **dict(cluster))

    def gives(self, version=V1, **status):
        self._lab.write(
            ".kube/bin/answer", json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        )

    def gives_certificate(self, name, **more):
        pair = issue(name, AUTHORITY)
        self.gives(clientCertificateData=pair.pem, clientKeyData=pair.key, **more)

    @property
    def runs(self):
        return list(map(json.loads, self.runs_file.read_text().splitlines()))


@pytest.fixture
def plugin(lab):
    return Plugin(lab)


def test_a_plugin_gives_a_token_and_a_certificate_and_runs_once_for_many_connections(lab, plugin):
    plugin.gives_certificate("me", token="secret", expirationTimestamp="2999-01-01T00:00:00Z")
    plugin.configure('[ "$1 $WORD" = "a b c" ] || exit 1', args=["a b"], env=[{"name": "WORD", "value": "c"}])
    assert lab.outcome() == Seen(certificate="me")
    assert plugin.runs == [{"kind": "ExecCredential", "apiVersion": V1, "spec": {"interactive": False}}] * 2


def test_a_plugin_of_the_older_version_is_found_on_the_path(lab, plugin, monkeypatch):
    monkeypatch.setenv("PATH", f"{lab.folder}/.kube/bin", prepend=os.pathsep)
    plugin.gives(f"{V1}beta1", token="secret")
    plugin.configure(command="plugin", apiVersion=f"{V1}beta1", interactiveMode=None)
    assert lab.outcome() == Seen()


def test_a_plugin_is_told_of_the_cluster_what_kubectl_tells_it(lab, plugin):
    own = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "tries": 2}}
    cluster = {"extensions": [{"name": "other", "extension": {"b": 1}}, own], "tls_server_name": "localhost"}
    cluster |= {"certificate_authority_data": None, "certificate_authority": str(lab.write("ca", AUTHORITY.pem))}
    plugin.configure(provideClusterInfo=True, cluster=cluster | {"proxy_url": f"http://{lab.proxy()}"})
    assert lab.outcome() == Seen(through="http")
    theirs, ours = plugin.runs
    assert ours == theirs
    assert ours["spec"]["cluster"]["config"] == own["extension"]


def test_a_plugin_does_not_run_for_a_user_who_has_other_credentials(lab, plugin):
    plugin.configure(user={"token": "own"})
    assert lab.outcome() == Seen(authorization="Bearer own")
    me = issue("me", AUTHORITY)
    plugin.configure(user={"client-certificate-data": encoded(me.pem), "client-key-data": encoded(me.key)})
    assert lab.outcome() == Seen(authorization=None, certificate="me")
    assert plugin.runs == []


@pytest.mark.parametrize(
    ("fields", "answer", "words"),
    [
        ({"first": "exit 3"}, None, "bin/plugin failed with exit code 3"),
        ({"first": "echo Welcome"}, None, "printed no ExecCredential (its output: Invalid JSON"),
        ({"command": "absent", "installHint": "Run:\n\x1b[2Jbrew"}, None, "not on PATH\nRun:\n\\x1b[2Jbrew"),
        ({"command": "./bin/answer"}, None, "cannot be run ([Errno 13]"),
        ({"interactiveMode": "Always"}, None, "standard input is not a terminal"),
        ({"interactiveMode": "Often"}, None, "exec.interactiveMode should be 'Never', 'IfAvailable' or 'Always'"),
        ({}, {"version": f"{V1}beta1", "token": "secret"}, "v1beta1'; set exec.apiVersion"),
        ({}, {}, "must give a token, or both"),
        ({}, {"token": "secret", "clientKeyData": "secret"}, "must give a token, or both"),
        ({}, {"clientCertificateData": "x", "clientKeyData": "secret"}, "certificate and key must be a pair"),
        ({}, {"token": "secret", "expirationTimestamp": "soon"}, "status.expirationTimestamp"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_plugin_that_fails_is_an_error_and_not_an_anonymous_request(lab, plugin, fields, answer, words):
    plugin.configure(**fields)
    if answer is not None:
        plugin.gives(**answer)
    assert lab.outcome() is None
    assert words in lab.error()
    assert "secret" not in lab.error()


@pytest.mark.parametrize(
    ("mode", "terminal", "read"),
    [("IfAvailable", True, "1234"), ("Always", True, "1234"), ("Never", True, ""), ("IfAvailable", False, "")],
)
def test_a_plugin_prompts_on_stderr_and_reads_only_a_terminal(lab, plugin, mode, terminal, read):
    plugin.configure('echo "Enter the code" >&2; read code; echo "Got <$code>" >&2', interactiveMode=mode)
    for command in (
        [lab.kubectl, "get", "--raw", "/"],
        [Path(sys.executable).with_name("kubectl-dispatch"), "escalations"],
    ):
        keyboard, stdin = os.openpty() if terminal else os.pipe()[::-1]
        os.write(keyboard, b"1234\n")
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
        os.close(keyboard)
        os.close(stdin)
        assert done.stderr.startswith(f"Enter the code\nGot <{read}>\n")
        assert lab.seen.pop() == Seen()
        lab.seen.clear()
    assert [run["spec"]["interactive"] for run in plugin.runs] == [bool(read)] * 2


async def test_a_plugin_runs_again_once_its_token_has_expired(lab, plugin):
    plugin.configure()
    plugin.gives(token="old", expirationTimestamp="2020-01-01T00:00:00Z")
    async with Api() as api:
        plugin.gives(token="new", expirationTimestamp="2999-01-01T00:00:00+02:00")
        await api.get("/version")
        await api.get("/version")
    assert (lab.seen, len(plugin.runs)) == ([Seen(authorization="Bearer new")] * 2, 2)


@pytest.mark.parametrize("kind", ["token", "certificate"])
async def test_many_401s_at_once_run_the_plugin_once_and_all_requests_succeed(lab, plugin, kind):
    give = plugin.gives_certificate if kind == "certificate" else lambda name: plugin.gives(token=name)
    plugin.configure()
    give("old")
    async with Api() as api, api.new_session() as session:

        async def by_session():
            async with session.get(f"{api.server}/version", raise_for_status=True) as response:
                return await response.json()

        def many():
            return asyncio.gather(*(ask() for ask in (by_session, lambda: api.get("/version")) * 10))

        # These leave connections open that showed the old certificate.
        await many()
        give("new")
        lab.main.accepts = lambda seen: seen.certificate == "new" or seen.authorization == "Bearer new"
        assert [answer["path"] for answer in await many()] == ["/version"] * 20
    assert len(plugin.runs) == 2


def test_threads_share_one_run(lab, plugin):
    plugin.configure()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: Connection().run(lambda api: api.get("/version"))["path"], range(8)))
    assert (answers, len(plugin.runs)) == (["/version"] * 8, 1)


async def test_a_login_outlasts_the_request_timeout_and_a_request_that_gives_up(lab, plugin):
    plugin.configure("until [ -e answer ]; do sleep 0.02; done")
    async with Api(timeout=1) as api:
        (lab.folder / ".kube/bin/answer").unlink()
        lab.main.accepts = lambda seen: seen.authorization == "Bearer late"
        patient = asyncio.create_task(api.get("/version"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(api.get("/version"), 1.5)
        plugin.gives(token="late")
        assert await patient
    assert len(plugin.runs) == 2


async def test_a_plugin_that_fails_for_a_while_is_an_outage(lab, plugin):
    plugin.configure("[ ! -e broken ] || exit 1")
    plugin.gives(token="secret", expirationTimestamp="2020-01-01T00:00:00Z")
    async with Api() as api, api.new_session() as session:
        broken = lab.write(".kube/bin/broken", "")
        with pytest.raises(ApiError, match="failed with exit code 1") as caught:
            await api.get("/version")
        with pytest.raises(aiohttp.ClientConnectionError, match="failed with exit code 1"):
            await session.get(api.server)
        broken.unlink()
        assert await api.get("/version")
    assert caught.value.status == 0
