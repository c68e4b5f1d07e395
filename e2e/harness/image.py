"""Images for tests, built with no Docker engine on the sandbox's Python image."""

import contextlib
import json
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from dispatch_sandbox import programs
from dispatch_sandbox.commands import run
from dispatch_sandbox.namespaces import images, provider
from harness.chart import ROOT
from harness.jobs import unique

SITE = f"usr/local/lib/python{images.PYTHON}/site-packages"
REPOSITORY = "dispatch-operator"
PYTHON_TAG = "tags/library/python:sandbox"


@contextlib.contextmanager
def published():
    """Puts the operator's image, of this checkout, in the sandbox's registry, and gives the chart's `image` values."""
    store, manifest = _python_image()
    base = manifest["layers"]
    dependencies, tag = _dependencies(), unique("test")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as context:
        _copy_build_context(Path(context))
        _pip(folder, context, "--no-deps")
        launcher = Path(folder, "bin", "dispatch-operator")
        launcher.write_text("#!/usr/local/bin/python3\n" + launcher.read_text().partition("\n")[2])

        def readable(entry):
            entry.mode |= 0o555
            return entry

        def fill(tar):
            tar.add(dependencies, SITE)
            tar.add(folder, SITE, filter=readable)
            tar.add(launcher, "usr/local/bin/dispatch-operator")

        layer = images.write_layer(store, fill)
    images.write_image(store, f"library/{REPOSITORY}:{tag}", [*base, layer], ["dispatch-operator", "run"])
    name = store / "tags/library" / f"{REPOSITORY}:{tag}"
    _configure(store, name, to=name, User=user())
    try:
        yield {"repository": REPOSITORY, "tag": tag}
    finally:
        name.unlink()
        (store / "blobs" / layer["digest"]).unlink()


@contextlib.contextmanager
def with_entrypoint(entrypoint, cmd):
    """Gives the name of an image that has this ENTRYPOINT and CMD."""
    store, _ = _python_image()
    tag = store / "tags/library" / f"entrypoint:{unique('test')}"
    _configure(store, store / PYTHON_TAG, to=tag, Entrypoint=entrypoint, Cmd=cmd)
    try:
        yield tag.name
    finally:
        tag.unlink()


def user():
    """The Dockerfile's."""
    (line,) = (line for line in (ROOT / "Dockerfile").read_text().splitlines() if line.startswith("USER "))
    return line.split()[1]


def _configure(store, tag, to, **settings):
    manifest = json.loads((store / "blobs" / tag.read_text()).read_text())
    config = json.loads((store / "blobs" / manifest["config"]["digest"]).read_text())
    config["config"] |= settings
    manifest["config"] = images.write_blob(store, manifest["config"]["mediaType"], json.dumps(config).encode())
    to.write_text(images.write_blob(store, manifest["mediaType"], json.dumps(manifest).encode())["digest"])


def _python_image():
    store = images.store(provider.debian_programs())
    digest = (store / PYTHON_TAG).read_text()
    return store, json.loads((store / "blobs" / digest).read_text())


def _copy_build_context(to):
    """What Docker would be given, so that a file which .dockerignore wrongly hides is missed here too."""
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            source = ROOT / line[1:]
            (shutil.copytree if source.is_dir() else shutil.copy)(source, to / line[1:])


def _dependencies():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return programs.cached("operator-dependencies", " ".join([images.PYTHON, *needed]), lambda to: _pip(to, *needed))


def _pip(target, *arguments):
    python = programs.from_conda_forge("python", f"python={images.PYTHON}") / "bin" / f"python{images.PYTHON}"
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--target", target, *arguments, timeout=600)
