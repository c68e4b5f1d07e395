"""Planning: whether a job may run, and who recovers from which failure."""
