"""How the hooks get into a job's Python, and what they leave alone."""

import signal
import subprocess
import sys
import textwrap
from itertools import takewhile

import pytest

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.identity import argv
from runner.checkpoint_rig import HELPERS
from training.rig import Ended, Training, environment


def as_a_job(command, framework, **spec):
    checkpoint = {"volume": "shared", "framework": framework}
    return argv(JobSpec.model_validate({"command": command, "checkpoint": checkpoint, **spec}))


@pytest.fixture
def python(tmp_path):
    """Runs code in a job whose own PYTHONPATH is a folder with these files."""

    def run(code, files, framework="transformers", **spec):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        env |= {"DISPATCH_HELPERS": str(HELPERS), "DISPATCH_CHECKPOINT_DIR": str(tmp_path / "exec/a")}
        env |= {"DISPATCH_CHECKPOINT_FRAMEWORK": framework}
        command = as_a_job([sys.executable, "-c", code], framework, **spec)
        return subprocess.run(command, env=env, capture_output=True, text=True, cwd="/")

    return run


def test_the_jobs_own_path_and_sitecustomize_keep_working_in_its_children_too(python):
    files = {"sitecustomize.py": "MINE = 'site'", "mine.py": "MINE = 'module'"}
    show = "import sys, mine, sitecustomize; print(mine.MINE, sitecustomize.MINE, 'torch' in sys.modules)"

    done = python(f"{show}; import subprocess; subprocess.run([sys.executable, '-c', {show!r}])", files)

    assert (done.stdout, done.stderr) == ("module site False\n" * 2, "")


def test_a_broken_sitecustomize_of_the_jobs_is_still_reported(python):
    done = python("print('ran')", {"sitecustomize.py": "import missing_thing"})
    assert (done.stdout, "missing_thing" in done.stderr) == ("ran\n", True)


@pytest.mark.parametrize(
    ("framework", "package", "version"),
    [
        ("transformers", "transformers", "4.30.2"),
        ("transformers", "transformers", "6.0.0.dev0"),
        ("lightning", "lightning.pytorch", "2.4.0"),
        ("lightning", "pytorch_lightning", "1.9.5"),
    ],
)
def test_a_version_that_cannot_be_hooked_fails_by_name_even_if_setup_replaces_the_path(
    python, tmp_path, framework, package, version
):
    files = {f"other/{package.replace('.', '/')}/__init__.py": f"__version__ = {version!r}"}
    code = f"try:\n import {package}\nexcept Exception: pass\nprint('unprotected')"

    done = python(code, files, framework, setup=[f"export PYTHONPATH={tmp_path}/other"])

    assert (done.returncode, done.stdout) == (1, "")
    assert f"cannot hook {framework} {version}; use a version from" in done.stderr


@pytest.mark.parametrize(
    ("framework", "launcher", "options"),
    [
        ("transformers", ["accelerate", "launch", "--cpu"], {}),
        ("lightning", ["python"], {"arguments": {"devices": 2, "strategy": "ddp"}, "samples": 32}),
    ],
)
def test_term_to_the_first_process_alone_is_enough(framework, launcher, options, tmp_path):
    job = Training(None, framework, tmp_path, options | {"slow": True}, epoch=1)
    env = environment() | job.variables(0, {}) | {"DISPATCH_HELPERS": str(HELPERS), "DISPATCH_JOB": "job"}
    env |= {"DISPATCH_CHECKPOINT_FRAMEWORK": framework, "HOME": str(tmp_path)}
    command, pipe = as_a_job([*launcher, job.script], framework), subprocess.PIPE

    with subprocess.Popen(command, env=env, cwd=env["PWD"], stdout=pipe, stderr=subprocess.STDOUT, text=True) as first:
        log = "".join(takewhile(lambda line: line != "STEP 1\n", first.stdout))
        first.send_signal(signal.SIGTERM)
        log += "STEP 1\n" + first.stdout.read()

    ended = Ended([first.returncode], log)
    assert (ended.codes, "FINAL" in log) == ([143], False), log
    assert (job.checkpoints / f"pub/1-{ended.steps[-1]}").exists(), log
