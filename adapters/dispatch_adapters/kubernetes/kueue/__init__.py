"""Kueue: what we write on an object for it, and what its Workloads tell us."""
