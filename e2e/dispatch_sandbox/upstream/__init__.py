"""The real controllers of Kubeflow and Kueue, built from their Go modules and run as pods."""

from dispatch_sandbox.upstream.controllers import build, download
from dispatch_sandbox.upstream.installing import install
from dispatch_sandbox.upstream.manifests import KUEUE_LABEL

__all__ = ["KUEUE_LABEL", "build", "download", "install"]
