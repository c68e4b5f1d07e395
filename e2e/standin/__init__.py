"""A stand-in for the controllers of Kubeflow and Kueue. It imitates only what the tests rely on.

The CRDs are the real ones, so the API server validates whatever the operator creates.
"""
