"""Reaching the API server and logging in to it, by the rules of client-go, which kubectl is built on.

The `kubernetes` library has other rules: with two kubeconfig files it even chooses another cluster.
"""


class AccessError(Exception):
    """The kubeconfig, or a file or program that it names, cannot be used. Nothing was sent."""
