"""Submitting a job: the scripts that we write, the options that a job may pass, and how sbatch can fail."""
