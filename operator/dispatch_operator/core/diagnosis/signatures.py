"""The built-in reasons, and the error texts that give them."""

from typing import Literal

Role = Literal["own", "either-end", "victim"]
"""Whose fault an error is: that of the rank which printed it, of either end of a connection, or of another rank."""

NODE_UNHEALTHY = "node-unhealthy"
PEER_LOST = "peer-lost"
REASONS = (
    "gpu-out-of-memory",
    "gpu-fault",
    "network",
    "rendezvous",
    "shared-memory",
    "disk-full",
    "missing-module",
    "corrupt-checkpoint",
    PEER_LOST,
    NODE_UNHEALTHY,
)
