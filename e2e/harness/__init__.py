"""What the tests on a real cluster are built from."""
