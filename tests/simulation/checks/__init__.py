"""What the referee checks, one subject in each module."""
