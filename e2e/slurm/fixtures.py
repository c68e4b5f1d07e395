"""Fixtures that the Slurm test modules import."""

import pytest

from slurm.site import Site


@pytest.fixture(scope="module")
def site(kube):
    site = Site(kube)
    yield site
    site.clear()


@pytest.fixture(scope="module")
def hpc(site, space):
    return site.backend(space)
