"""Installing the package pulls only what the operator needs, and the sandbox fetches the rest by itself."""

import re
import shutil
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dispatch_sandbox import SandboxError, programs

ROOT = Path(__file__).parents[2]
PYPROJECT = (ROOT / "pyproject.toml").read_text()
DEPENDENCIES = tomllib.loads(PYPROJECT)["project"]["dependencies"]
# It stands in for py-rattler, and writes down what it was asked to install.
FAKE_RATTLER = """
import atexit, os, pathlib

atexit.register(os.abort)  # As the real one does now and then.

class VirtualPackage:
    detect = list

async def solve(channels, specs, virtual_packages):
    if "missing" in specs:
        raise Exception("No candidates were found")
    return specs

async def install(records, prefix, show_progress):
    pathlib.Path(prefix, "installed").write_text(" ".join(records))
"""


def imported_distributions(*folders):
    files = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    # The helpers run in the job's Python, which brings their libraries.
    sources = "\n".join(path.read_text() for path in files if not path.match("runner/dispatch_*.py"))
    found = re.findall(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?$|from (\w+)[\w.]* import )", sources, re.M)
    modules = {a or b for a, b in found} - sys.stdlib_module_names
    owners = packages_distributions()
    return {canonicalize_name(owners.get(name, [name])[0]) for name in modules if not name.startswith("dispatch_")}


def test_the_dependencies_are_exactly_what_the_operator_and_its_adapters_import():
    declared = {canonicalize_name(Requirement(text).name) for text in DEPENDENCIES}

    # pydantic pins its core, and obstore is the extra `bucket`.
    assert declared == imported_distributions("operator", "adapters") - {"pydantic-core", "obstore"}
    assert imported_distributions("e2e/dispatch_sandbox") - declared in ({"rattler"}, {"py-rattler"})


@pytest.mark.parametrize("text", DEPENDENCIES)
def test_a_dependency_has_a_lower_bound_and_no_upper_bound_without_a_comment(text):
    operators = {each.operator for each in Requirement(text).specifier}
    quoted = re.escape(f'"{text}",')

    assert ">=" in operators
    assert operators <= {">=", "!="} or re.search(rf"^ +#.*\n +{quoted}|{quoted} +#", PYPROJECT, re.M)


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """An empty cache, and a folder that is pip's only source of packages."""
    folder = tmp_path / "wheels"
    folder.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def offer_rattler(wheels, version=programs.RATTLER_VERSION):
    info = f"py_rattler-{version}.dist-info"
    with zipfile.ZipFile(wheels / f"py_rattler-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("rattler/__init__.py", FAKE_RATTLER)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: py-rattler\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def fetch_rattler():
    return programs.from_pypi("py-rattler", programs.RATTLER_VERSION)


@pytest.fixture
def no_pip(monkeypatch):
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    monkeypatch.setattr(shutil, "which", lambda name: None)


def test_the_first_conda_package_fetches_the_pinned_rattler_and_later_ones_reuse_it(wheels):
    def install(name):
        return (programs.from_conda_forge(name, f"{name}=1") / "installed").read_text()

    offer_rattler(wheels)
    offer_rattler(wheels, "99")

    assert install("first") == "first=1"
    shutil.rmtree(wheels)
    assert install("second") == "second=1"
    assert [path.name for path in programs.cache().glob("*/*.dist-info")] == [
        f"py_rattler-{programs.RATTLER_VERSION}.dist-info"
    ]


def test_an_environment_with_neither_pip_nor_uv_fetches_it_too(wheels, no_pip):
    offer_rattler(wheels)

    assert (fetch_rattler() / "rattler/__init__.py").read_text() == FAKE_RATTLER


def test_a_python_that_cannot_get_pip_is_told_what_to_install(wheels, no_pip, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")

    with pytest.raises(SandboxError, match=r"cannot fetch py-rattler==.* has no pip .* python3-venv"):
        fetch_rattler()


def test_each_python_has_its_own_copy_in_a_shared_cache(wheels, monkeypatch):
    offer_rattler(wheels)
    ours = fetch_rattler()
    monkeypatch.setattr(programs.sysconfig, "get_config_var", lambda name: "another-python")

    assert fetch_rattler() != ours
    assert (ours / "rattler").is_dir()


def test_a_failed_fetch_says_why_and_is_tried_again(wheels):
    with pytest.raises(SandboxError, match=r"(?s)cannot fetch py-rattler==.*No matching distribution"):
        fetch_rattler()

    offer_rattler(wheels)
    assert (fetch_rattler() / "rattler").is_dir()


def test_a_failed_install_and_a_damaged_copy_of_rattler_each_say_why(wheels):
    offer_rattler(wheels)
    with pytest.raises(SandboxError, match=r"cannot install missing from conda-forge: .* No candidates were found$"):
        programs.from_conda_forge("missing", "missing")

    (fetch_rattler() / "rattler/__init__.py").write_text("import a_part_that_was_deleted")
    with pytest.raises(SandboxError, match=r"cannot load py-rattler: .* Remove .*py-rattler-\w+ to fetch it again"):
        programs.from_conda_forge("other", "other")
