"""Builds the manifest of a rank's pod, and checks the user's `spec.pod` that goes into it."""
