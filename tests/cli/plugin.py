"""Runs the plugin in this process, and makes the files and stored jobs that it reads."""

import json

from typer.testing import CliRunner

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.cli.main import app
from dispatch_operator.client.subjects import StoredJob

NOON = "2030-01-01T12:00:00Z"
UID = "11111111-2222-3333-4444-555555555555"


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def plan(text, *flags):
    return run("plan", "--offline", "-o", "json", "-f", "-", *flags, stdin=text)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def job(name="train", **spec):
    spec = {"image": "busybox", "command": ["echo", "café 🙂"]} | spec
    return {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {"name": name}, "spec": spec}


def stream(*documents):
    return "\n---\n".join(json.dumps(document, ensure_ascii=False) for document in documents)


def stored(status=None, metadata=None, **spec):
    server = {"name": "train", "namespace": "team", "uid": UID, "resourceVersion": "1"}
    return StoredJob(job(**spec) | {"metadata": server | (metadata or {}), "status": status or {}})
