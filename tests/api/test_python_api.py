"""The names in docs/python-api.md keep their paths and signatures, and the manual and the examples use no others."""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
import types
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from dispatch_operator.core.port import NodeNews
from dispatch_operator.runner import helper_files
from harness.manual import PAGES, examples

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/python-api.md").read_text()
PACKAGES = "dispatch_(?:operator|adapters|sandbox|checkpoint|progress)"
ENTRY_POINT_GROUP = "dispatch_operator.adapters"
EXAMPLE_FILES = [
    ROOT / "examples/train.py",
    ROOT / "examples/optuna_study.py",
    *ROOT.glob("examples/adapter/[dt]*/*.py"),
]


class Entry(NamedTuple):
    module: str
    name: str
    parameters: str | None
    is_async: bool

    @classmethod
    def parse(cls, module, text):
        prefix, name, parameters = re.fullmatch(r"(async )?([\w.]+)(\(.*\))?", text).groups()
        return cls(module, name, parameters, bool(prefix))

    def __str__(self):
        return f"{self.module}.{self.name}"


def entries_on_the_page():
    for module, section in re.findall(r"^### `(.+?)`\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S):
        for first_cell in re.findall(r"^\| (`.+?`) \|", section, re.M):
            yield from (Entry.parse(module, text) for text in re.findall("`(.+?)`", first_cell))


def released_entries():
    text = Path(__file__).with_name("released_api.txt").read_text()
    for module, lines in re.findall(r"^([\w.]+)\n((?: .+\n)+)", text, re.M):
        yield from (Entry.parse(module, line.strip()) for line in lines.splitlines())


LISTED, RELEASED = list(entries_on_the_page()), list(released_entries())


@functools.cache
def load(module):
    if module not in ("dispatch_checkpoint", "dispatch_progress"):
        return importlib.import_module(module)
    helper = types.ModuleType(module)
    exec(helper_files()[f"{module}.py"], vars(helper))
    return helper


def find(module, name):
    return functools.reduce(getattr, name.split("."), load(module))


def parameters_of(value):
    """Without `self` and annotations, and with what a field's factory makes as its default."""
    if inspect.isclass(value) and issubclass(value, BaseModel):
        factories = {name: field.default_factory for name, field in value.model_fields.items()}
    else:
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        factories = {field.name: field.default_factory for field in fields}
    return [
        each.replace(
            annotation=each.empty, default=factory() if callable(factory := factories.get(name)) else each.default
        )
        for name, each in inspect.signature(value).parameters.items()
        if name != "self"
    ]


def parse_parameters(text):
    return parameters_of(eval(f"lambda {text[1:-1]}: None", {"timedelta": timedelta, "NodeNews": NodeNews}))


def keeps(promised, actual):
    """Whether `actual` is `promised` with at most some optional parameters that shift no positional one."""
    positional = [each for each in promised if each.kind is each.POSITIONAL_OR_KEYWORD]
    names = {each.name for each in promised}
    return (
        actual[: len(positional)] == positional
        and [each for each in actual if each.name in names] == promised
        and all(each.default is not each.empty for each in actual if each.name not in names)
    )


def unlisted_names(code, prose=""):
    """Our modules, imported names and members that this code or text uses, and that the page does not list."""
    nodes = list(ast.walk(ast.parse(code)))
    paths = set(re.findall(rf"(?<![\w/])(?:{PACKAGES})(?:\.(?!py\b)\w+)+", f"{code}\n{prose}"))
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and re.match(PACKAGES, node.module):
            paths |= {f"{node.module}.{alias.name}" for alias in node.names}
    owners = {(entry.module, entry.name.split(".")[0]) for entry in LISTED}
    paths -= {ENTRY_POINT_GROUP, *map(str, LISTED), *(m for m, _ in owners), *(f"{m}.{name}" for m, name in owners)}

    # Types are not inferred, so a word counts as ours if a listed module, class or function has a member of that name.
    ours = {name for module, _ in owners for name, value in vars(load(module)).items() if defined_in(module, value)}
    ours |= {member for owner in owners for member in members_of(find(*owner))}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.arg for node in nodes if isinstance(node, ast.keyword)}
    used -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    used -= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    return paths | ((used | quoted_words(prose)) & ours) - quoted_words(PAGE)


def defined_in(module, value):
    return getattr(value, "__module__", "").startswith(module)


def members_of(value):
    names = set(vars(value)) if inspect.isclass(value) else set()
    if dataclasses.is_dataclass(value) or inspect.isfunction(value):
        names |= set(inspect.signature(value).parameters)
    elif "__init__" in names and defined_in("dispatch_", value.__init__):
        names |= set(re.findall(r"self\.(\w+)", inspect.getsource(value.__init__)))
    return {name for name in names if not name.startswith("_")}


def quoted_words(text):
    """The words of inline code that could be Python, which leaves out paths, flags and commands."""
    spans = re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", text, flags=re.S))
    return {
        word for span in spans if re.fullmatch(r"(async )?[\w.]+(\(.*\))?", span) for word in re.findall(r"\w+", span)
    }


@pytest.mark.parametrize("entry", dict.fromkeys(RELEASED + LISTED), ids=str)
def test_a_name_keeps_its_path_and_signature(entry):
    value = find(entry.module, entry.name)

    assert inspect.iscoroutinefunction(value) == entry.is_async
    if entry.parameters:
        assert keeps(parse_parameters(entry.parameters), parameters_of(value)), inspect.signature(value)
    elif "." in entry.name:
        assert not callable(value)


def test_the_page_lists_every_released_name():
    assert {str(entry) for entry in RELEASED} - {str(entry) for entry in LISTED} == set()


@pytest.mark.parametrize("name", ["Profile", "Backend", "KeepsOutput"])
def test_a_protocol_asks_no_more_of_an_adapter_than_it_did(name):
    """The operator is the caller here, so even an optional parameter would break an adapter that lacks it."""
    protocol = find("dispatch_operator.core.port", name)
    released = {entry.name.split(".")[1]: entry for entry in RELEASED if entry.name.startswith(f"{name}.")}

    members = {*dir(protocol), *(key for base in protocol.__mro__ for key in inspect.get_annotations(base))}

    assert {member for member in members if not member.startswith("_")} == set(released)
    for member, entry in released.items():
        if entry.parameters:
            assert parameters_of(getattr(protocol, member)) == parse_parameters(entry.parameters)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_of_the_manual_uses_only_listed_names(page):
    code = "\n".join(example.text for example in examples("python") if example.page == page.name)
    text = page.read_text()
    # On a page that names none of our packages, a quoted word is a manifest's field or a command.
    prose = text if re.search(rf"(?<![\w/]){PACKAGES}\b(?!/|\.adapters)", text) else ""

    assert unlisted_names(code, prose) == set()


def test_the_examples_use_only_listed_names():
    assert ROOT / "examples/adapter/dispatch_local/backend.py" in EXAMPLE_FILES
    assert unlisted_names("\n".join(path.read_text() for path in EXAMPLE_FILES)) == set()


@pytest.mark.parametrize(
    ("changed", "allowed"),
    [
        ("(a, b=1, *, c)", True),
        ("(a, b=1, new=2, *, newer=3, c)", True),
        ("(renamed, b=1, *, c)", False),
        ("(a, *, c)", False),
        ("(a, b=2, *, c)", False),
        ("(a, b, *, c)", False),
        ("(a, new=2, b=1, *, c)", False),
        ("(a, *, b=1, c)", False),
        ("(a, b=1, *, c, new)", False),
    ],
)
def test_only_optional_additions_count_as_keeping_a_signature(changed, allowed):
    assert keeps(parse_parameters("(a, b=1, *, c)"), parse_parameters(changed)) == allowed


@pytest.mark.parametrize(
    ("code", "prose", "name"),
    [
        ("from dispatch_operator.core.port import JobKey", "", "dispatch_operator.core.port.JobKey"),
        ("import dispatch_adapters.pods", "", "dispatch_adapters.pods"),
        ("sandbox.slurm_home", "", "slurm_home"),
        ("Adapter(planning_watches=())", "", "planning_watches"),
        ("", "Override `let_run(target)`.", "let_run"),
        ("", "See `dispatch_operator.kube.api`.", "dispatch_operator.kube.api"),
    ],
)
def test_the_use_of_an_unlisted_name_is_noticed(code, prose, name):
    assert name in unlisted_names(code, prose)
