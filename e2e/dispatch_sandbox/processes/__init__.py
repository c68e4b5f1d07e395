"""A cluster of plain processes, for a user who has neither root nor Docker.

The control plane is real. Each node is a small agent in place of a kubelet, which runs pods as local processes. Images
are ignored, and nothing is isolated.
"""

import sys
from pathlib import Path

KEEPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")))
