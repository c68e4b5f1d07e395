"""Both helpers go on from the folders that a release's helpers wrote, as e2e/capture/checkpoints.py had them do."""

import shutil
import subprocess

import pytest

from release.stored import FORMATS
from runner.checkpoint_rig import KINDS, Job

NEXT, AFTER_NEXT = 3_000_000, 4_000_000
STEP_6 = {"rank-0": "2000000-6", "rank-1": "2000000-6"}


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def volume(request, tmp_path):
    subprocess.run(["tar", "-xf", request.param / "checkpoints.tar", "-C", tmp_path], check=True)
    return tmp_path.resolve()


@pytest.fixture(params=[(writer, kind) for writer in ("shell", "python") for kind in KINDS], ids="-then-".join)
def stored(request, volume):
    writer, kind = request.param
    return lambda history: Job(volume / f"{writer}-{history}", [kind], {"DISPATCH_CHECKPOINT_KEEP": "2"})


def shards(result):
    return {file.name: file.read_text() for file in result.path.iterdir()}


@pytest.mark.parametrize("history", ["published", "superseded", "resumed"])
def test_the_next_execution_resumes_from_the_best_step_that_is_not_void_then_publishes_and_prunes(stored, history):
    job = stored(history)

    assert shards(job.resume(NEXT)) == STEP_6

    job.save(NEXT, 7, 8, 9)
    assert job.stored() == {"2000000-6", "3000000-8", "3000000-9"}
    assert job.resume(AFTER_NEXT).text == "3000000-9"
    job.save(AFTER_NEXT, 10)
    assert job.stored() == {"3000000-9", "4000000-10"}
    assert job.names("pub") == {"3000000-9", "4000000-10"}


def test_an_execution_that_was_under_way_keeps_its_starting_point_and_prunes_its_own_steps(stored):
    job = stored("published")

    assert job.resume(2_000_000).text == "1000000-3"

    job.save(2_000_000, 7)
    assert job.stored() == {"1000000-3", "2000000-6", "2000000-7"}


def test_an_execution_that_was_superseded_stays_so(stored):
    job = stored("superseded")
    before = job.stored()

    late = job.publish(2_000_000, 100, job.write(2_000_000, 100))

    assert (late.code, "superseded" in late.err) == (0, True)
    assert job.stored() == before | {"2000000-100"}
    assert shards(job.resume(NEXT)) == STEP_6


@pytest.mark.parametrize("history", ["published", "superseded", "resumed"])
def test_a_new_job_resumes_from_the_folder_and_then_does_without_it(stored, history):
    old = stored(history)
    new = old.sibling("new", DISPATCH_CHECKPOINT_FROM=str(old.folder))

    resumed = new.resume(1_000_000)
    shutil.rmtree(old.folder)

    assert shards(resumed) == STEP_6
