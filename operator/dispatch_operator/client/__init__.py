"""Reads, follows, cancels and answers the jobs and batches in a cluster.

Nothing here prints or exits. Results are returned, and failures are raised as the exceptions in `errors`.
"""
