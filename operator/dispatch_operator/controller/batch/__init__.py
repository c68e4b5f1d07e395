"""What the reconciler does for a batch in particular: what it observes, and how it carries out effects."""
