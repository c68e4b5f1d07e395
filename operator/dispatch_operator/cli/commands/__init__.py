"""One module for each command, or group of commands: its flags, what it prints, and its exit code."""
