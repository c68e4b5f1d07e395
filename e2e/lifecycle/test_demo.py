import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_demo_shows_a_plan_loses_a_node_and_succeeds_with_a_higher_epoch():
    demo = Path(__file__).parents[1] / "demo.py"

    shown = subprocess.run([sys.executable, demo], check=True, stdout=subprocess.PIPE, text=True).stdout

    assert "0 resubmit [preempted node-lost] enforced by the supervisor" in shown
    assert re.findall(r"epoch (\d+)  (\S+)", shown) == [("1000000", "node-lost"), ("2000000", "succeeded")]
    assert int(re.search(r"epoch 2000000 starts after step (\d+)", shown)[1]) > 0


@pytest.mark.timeout(1200)
def test_the_training_demo_is_the_readmes_manifest_and_ends_with_the_same_weights():
    checkout = Path(__file__).parents[2]

    shown = subprocess.check_output([sys.executable, checkout / "e2e/demo_training.py"], text=True)

    assert f"```yaml\n{(checkout / 'examples/finetune.yaml').read_text()}```" in (checkout / "README.md").read_text()
    assert re.findall(r"epoch \d+  (\S+)", shown) == ["preempted", "node-lost", "succeeded"]
    disturbed, undisturbed = re.findall(r"disturbed +([0-9a-f]{16})", shown)
    assert disturbed == undisturbed
