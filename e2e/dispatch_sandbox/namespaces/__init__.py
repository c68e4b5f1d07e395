"""A cluster built from Linux namespaces, for machines without Docker.

The control plane and each node are a *machine*: one process tree with its own network, mount and pid
namespaces. None of those is named or mounted on the host, so killing the tree removes them too.
"""
