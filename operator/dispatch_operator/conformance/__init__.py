"""The adapters' conformance suite. Subclass `Conformance`, and give it a pytest fixture `rig` that returns a `Rig`."""

from dispatch_operator.conformance.rig import FAILS, RUNS_ON, SUCCEEDS, Rig
from dispatch_operator.conformance.suite import Conformance

__all__ = ["FAILS", "RUNS_ON", "SUCCEEDS", "Conformance", "Rig"]
