"""What `spec.hangTimeout` adds to a rank."""

LINE_BREAK = "\x1b[0;0;0m\n"
"""What a pod writes now and then to make its runtime log an unfinished line. A terminal shows only the newline."""
