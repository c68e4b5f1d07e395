"""What `spec.upload` means on any backend: how it is stored, its checks, and how a rank unpacks it."""

from dispatch_operator.api import names
from dispatch_operator.api.units import MEBIBYTE

LABEL = f"{names.GROUP}/upload"
"""Marks a ConfigMap as an upload. The operator touches no other."""
KEY = "upload.tar.gz"
MAX_IN_CLUSTER = MEBIBYTE
