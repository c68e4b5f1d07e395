"""A real Slurm cluster beside the Kubernetes one: a login machine and two nodes, in Linux namespaces."""
