"""Runs a release on a sandbox, and stores what it wrote as fixtures for tests/release."""
