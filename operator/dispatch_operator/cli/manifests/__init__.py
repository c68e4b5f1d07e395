"""Reads the files that a user names with `-f`, and plans the jobs and batches in them."""
