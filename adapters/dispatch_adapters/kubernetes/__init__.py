"""What the `pods` and `kubeflow` adapters share. It is not an adapter itself.

`manifests/` builds pods, `pod/` finds, reads and changes the pods that exist, and `kueue/` deals with Kueue.
"""
