"""An earlier commit's operator and CRDs, taken from git."""

import subprocess
import sys
import tomllib

from harness.manual import CHECKOUT

# The environment has this checkout installed too, so the launcher makes sure which of the two it has loaded.
_LAUNCHER = """\
#!{python}
import sys
sys.path[:0] = ["{folder}/operator", "{folder}/adapters"]
import dispatch_adapters, dispatch_operator
assert all(package.__file__.startswith("{folder}/") for package in (dispatch_adapters, dispatch_operator))
from {module} import {function}
{function}()
"""


def in_checkout(commit):
    return subprocess.run(["git", "-C", CHECKOUT, "cat-file", "-e", commit], capture_output=True).returncode == 0


class Released:
    def __init__(self, commit, folder):
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", commit])
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive, check=True)
        self.folder = folder
        self.helpers = folder / "operator" / "dispatch_operator" / "runner"
        self.program = folder / "dispatch-operator"
        scripts = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["scripts"]
        module, function = scripts["dispatch-operator"].split(":")
        self.program.write_text(
            _LAUNCHER.format(python=sys.executable, folder=folder, module=module, function=function)
        )
        self.program.chmod(0o755)

    def install_crds(self, kube):
        """In place of this checkout's, which a new sandbox has."""
        crds = f"--filename={self.folder / 'crds'}"
        kube.kubectl("delete", crds)
        kube.kubectl("apply", "--server-side", crds)
        kube.kubectl("wait", "--for=condition=Established", "--timeout=90s", crds)
