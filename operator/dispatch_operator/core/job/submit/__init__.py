"""Getting a job's objects from the scheduler, placing them, and stopping those that are not wanted."""
