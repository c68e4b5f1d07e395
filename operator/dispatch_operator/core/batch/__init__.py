"""Batches: tasks packed into jobs, so that each group has a job's plan, recovery and escalations."""
