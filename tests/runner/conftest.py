import pytest

from runner.checkpoint_rig import KINDS, Job


@pytest.fixture(params=[*KINDS, "mixed"])
def job(request, tmp_path):
    kinds = KINDS if request.param == "mixed" else [request.param]
    return Job(tmp_path.resolve() / "the volume" / "uid", kinds, {"DISPATCH_CHECKPOINT_KEEP": "1"})
