"""Fixtures that the modules which train real models import. Each adds its part to the running sandbox."""

import pytest


@pytest.fixture(scope="session")
def torch_image(kube):
    """The image with PyTorch. Slurm jobs find the same programs in `kube.sandbox.slurm_torch`."""
    kube.sandbox.add_torch()
    return "torch:sandbox"


@pytest.fixture(scope="session")
def s3(kube):
    """The variables that lead to the bucket `checkpoints`. All tests share it, so each needs a prefix of its own."""
    kube.sandbox.add_s3()
    return kube.sandbox.s3_environment
