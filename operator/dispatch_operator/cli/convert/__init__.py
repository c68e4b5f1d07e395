"""`convert`: another system's job as a DispatchJob or DispatchBatch, with a note on all that differs."""

from dispatch_operator.cli.convert.command import convert

__all__ = ["convert"]
