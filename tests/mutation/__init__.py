"""Mutation testing of core. See docs/simulation.md."""
