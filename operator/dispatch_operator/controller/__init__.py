"""Watches feed one keyed queue; each key is observed, decided, persisted and acted on."""
