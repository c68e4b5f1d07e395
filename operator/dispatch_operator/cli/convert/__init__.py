"""Turns another system's job into a DispatchJob or DispatchBatch, with a note on everything that differs."""
