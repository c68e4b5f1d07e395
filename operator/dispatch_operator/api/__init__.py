"""The models of every resource: the one source of the CRDs and of all validation."""
