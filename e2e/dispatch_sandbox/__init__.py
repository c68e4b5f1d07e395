"""A real, disposable Kubernetes cluster for trying and testing the operator."""

from dispatch_sandbox.commands import SandboxError
from dispatch_sandbox.sandbox import Sandbox

__all__ = ["Sandbox", "SandboxError"]
