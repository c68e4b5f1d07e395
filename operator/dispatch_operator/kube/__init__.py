"""Talking to the API server, for the controller, the plugin and the adapters that run on Kubernetes."""
