"""Every manifest in the manual plans, every command of ours parses, and every link leads somewhere."""

import json
import re
import shlex

import pytest
import typer
import yaml
from typer.testing import CliRunner

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.cli.main import app as plugin
from dispatch_operator.controller.main import app as operator
from dispatch_sandbox.cli import app as sandbox
from harness.manual import CHECKOUT, PAGES, examples

PROGRAMS = {"kubectl dispatch": plugin, "dispatch-operator": operator, "dispatch-sandbox": sandbox}
SPEC_FRAGMENT = re.compile(r"spec:|  pod:")

SLURM = {"adapter": "slurm", "namespaces": ["default"], "settings": {"local": True, "directory": "/scratch"}}


def planned(*documents):
    """The Slurm backends that the examples name are there, unless the example brings its own."""
    own = {document["metadata"]["name"] for document in documents}
    backend = {"apiVersion": API_VERSION, "kind": "DispatchBackend", "spec": SLURM}
    backends = [backend | {"metadata": {"name": name}} for name in ("hpc", "slurm") if name not in own]
    manifests = "\n---\n".join(map(json.dumps, [*documents, *backends]))
    return CliRunner().invoke(plugin, ["plan", "--offline", "-f", "-"], input=manifests)


def documents_of(example):
    """A fragment of a spec is completed to a job, and a backend gets a job that uses it."""
    job = {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {"name": "example"}}
    for document in yaml.safe_load_all(example.text):
        if "kind" not in document:
            yield job | {"spec": {"image": "busybox", "command": ["true"]} | document.get("spec", document)}
        elif document["kind"] == "DispatchBackend":
            spec = {"backend": document["metadata"]["name"], "command": ["true"]}
            image = {"image": "busybox"} if document["spec"]["adapter"] == "pods" else {}
            yield job | {
                "metadata": {"name": "user", "namespace": document["spec"]["namespaces"][0]},
                "spec": spec | image,
            }
            yield document
        else:
            yield document


def commands():
    for example in examples("sh", "console"):
        for line in example.text.replace("\\\n", " ").splitlines():
            for program, app in PROGRAMS.items():
                if found := re.search(rf"(?:^|\$ |bin/|\| ){program} ([^|&#>]*?)(?: 2?>|[|&#]|$)", line):
                    yield pytest.param(app, shlex.split(found[1]), id=f"{example} {found[1].strip()}")


@pytest.mark.parametrize(
    "example", [e for e in examples("yaml") if "kind: Dispatch" in e.text or SPEC_FRAGMENT.match(e.text)], ids=str
)
def test_a_manifest_plans(example):
    result = planned(*documents_of(example))

    assert result.exit_code == 0, result.output


def test_the_page_on_fallbacks_quotes_the_plan_of_its_job():
    manifest, quoted = (example for example in examples("yaml", "text") if example.page == "fallbacks.md")

    printed = [line.strip() for line in planned(*documents_of(manifest)).output.splitlines()]

    assert [line for line in quoted.text.splitlines() if line not in printed] == []


def test_the_example_of_fallbacks_plans_a_move_to_slurm():
    result = planned(yaml.safe_load((CHECKOUT / "examples/fallbacks.yaml").read_text()))

    assert "Fallback campus runs on backend slurm" in result.output


def test_the_readme_lists_every_page():
    index = PAGES[0].read_text().partition("## Manual")[2]

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in index] == []


@pytest.mark.parametrize(("app", "words"), list(commands()))
def test_a_command_is_one_that_the_program_takes(app, words):
    name, *arguments = words

    context = typer.main.get_command(app).commands[name].make_context(name, arguments)

    assert context.args == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else ()
        return target.exists() and anchor in (
            "",
            *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings),
        )

    assert [link for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text()) if not exists(link)] == []
