"""A seeded simulator: the real controller loop on a virtual clock, in a world where everything goes wrong."""
