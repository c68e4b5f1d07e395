"""A live execution: how it ends, and why."""
