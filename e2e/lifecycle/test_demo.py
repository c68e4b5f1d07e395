import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from dispatch_sandbox import programs

CHECKOUT = Path(__file__).parents[2]


def assert_plan_loss_and_recovery(shown):
    assert "0 resubmit [preempted node-lost] enforced by the supervisor" in shown
    assert re.findall(r"epoch (\d+)  (\S+)", shown) == [("1000000", "node-lost"), ("2000000", "succeeded")]
    assert int(re.search(r"epoch 2000000 starts after step (\d+)", shown)[1]) > 0


def test_the_demo_shows_a_plan_loses_a_node_and_succeeds_with_a_higher_epoch():
    assert_plan_loss_and_recovery(subprocess.check_output([sys.executable, CHECKOUT / "e2e/demo.py"], text=True))


@pytest.mark.timeout(1200)
def test_make_demo_does_the_same_for_a_user_with_no_root_no_docker_and_an_empty_cache():
    # Not under tmp_path, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="dispatch-plain-") as folder:
        home, python, user = Path(folder), sys.executable, {}
        shutil.copytree(CHECKOUT, home / "checkout", ignore=shutil.ignore_patterns(".*", "__pycache__"))
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            subprocess.run(["chown", "-Rh", f"{nobody.pw_uid}:{nobody.pw_gid}", home], check=True)
            # Root's own Python may be where no other user can read it.
            programs.install_from_conda_forge(home / "python", "python=3.12")
            python = home / "python/bin/python3"
        ours = ("DISPATCH_", "XDG_", "MAKE", "DOCKER_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env |= {"HOME": folder, "TMPDIR": folder, "PATH": os.defpath, "DOCKER_HOST": f"unix://{home}/no-engine"}

        shown = subprocess.check_output(
            ["make", "demo", f"PYTHON={python}"], cwd=home / "checkout", env=env, text=True, **user
        )

    assert "This is the provider processes" in shown
    assert "Images are ignored, and nothing is isolated" in shown
    assert_plan_loss_and_recovery(shown)


@pytest.mark.timeout(1200)
def test_the_training_demo_is_the_readmes_manifest_and_ends_with_the_same_weights():
    shown = subprocess.check_output([sys.executable, CHECKOUT / "e2e/demo_training.py"], text=True)

    assert f"```yaml\n{(CHECKOUT / 'examples/finetune.yaml').read_text()}```" in (CHECKOUT / "README.md").read_text()
    assert re.findall(r"epoch \d+  (\S+)", shown) == ["preempted", "node-lost", "succeeded"]
    disturbed, undisturbed = re.findall(r"disturbed +([0-9a-f]{16})", shown)
    assert disturbed == undisturbed
