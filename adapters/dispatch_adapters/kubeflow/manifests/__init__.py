"""Builds the TrainJob or PyTorchJob of an attempt, and says which jobs each kind cannot express."""
