"""What the ranks say: progress, reports, results and the errors of tasks."""
