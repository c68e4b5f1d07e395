"""Benchmarks. Each runs beside its peer, on one sandbox and in one run, and prints their ratio."""
