"""The Go modules that the sandbox builds Kubeflow and Kueue from."""

from dataclasses import replace

import pytest

from dispatch_sandbox import SandboxError
from dispatch_sandbox.upstream.controllers import KUEUE, TRAINER, source


def test_a_module_that_is_not_the_pinned_one_is_refused():
    with pytest.raises(SandboxError, match=r"trainer/v2@\S+ has the checksum"):
        source(replace(TRAINER, checksum=KUEUE.checksum))
