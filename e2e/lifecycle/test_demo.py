import re
import subprocess
import sys
from pathlib import Path


def test_the_demo_shows_a_plan_loses_a_node_and_succeeds_with_a_higher_epoch():
    demo = Path(__file__).parents[1] / "demo.py"

    shown = subprocess.run([sys.executable, demo], check=True, stdout=subprocess.PIPE, text=True).stdout

    assert "0 resubmit [preempted node-lost] enforced by the supervisor" in shown
    assert re.findall(r"epoch (\d+)  (\S+)", shown) == [("1000000", "node-lost"), ("2000000", "succeeded")]
    assert int(re.search(r"epoch 2000000 starts after step (\d+)", shown)[1]) > 0
