"""What the reconciler does for a job in particular: what it observes, and how it carries out effects."""
