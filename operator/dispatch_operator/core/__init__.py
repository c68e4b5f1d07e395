"""Planning and deciding, as pure functions: no I/O, clock, randomness or Kubernetes."""
