"""What the tests on real Slurm share."""
