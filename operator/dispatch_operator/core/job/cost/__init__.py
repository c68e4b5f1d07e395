"""Where a job's time went, and what its losses cost."""
