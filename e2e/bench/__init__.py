"""Benchmarks. Each measures us and a baseline, on one sandbox and in one run, and prints their ratio."""
