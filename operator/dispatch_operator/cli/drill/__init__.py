"""Runs a job against a simulated scheduler, for the `drill` command."""
