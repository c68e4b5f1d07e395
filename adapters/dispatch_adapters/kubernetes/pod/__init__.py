"""Finds, reads and changes the pods that exist, whether we created them or Kubeflow did."""
