"""Tests wait on conditions, never on the clock."""

import time


def until(condition, what, timeout=90, show=lambda: ""):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}\n{show()}"
        time.sleep(0.15)
    return value
