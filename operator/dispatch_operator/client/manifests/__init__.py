"""Reads a user's manifests, and plans the jobs and batches in them."""
