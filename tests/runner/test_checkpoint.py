"""What a job sees when its calls do not overlap."""

import os
import shutil
import subprocess

import pytest

from dispatch_operator.runner import helper_files
from runner.checkpoint_rig import HELPERS, Job


def test_the_highest_step_of_the_latest_execution_is_resumed_from_in_numeric_order(job):
    assert job.resume(2000000).path is None
    assert job.own(2000000).is_dir()
    job.save(2000000, 10, 9)
    assert job.resume(9000000).text == "2000000-10"
    job.save(10000000, 2)
    assert job.resume(10000001).text == "10000000-2"
    assert job.resume(10000002).text == "10000000-2"


def test_the_stored_format_never_changes(job):
    job.save(1, 7)
    job.resume(2)
    records = {str(p.relative_to(job.folder)): p.read_text() for p in job.folder.glob("[fps]*/*")}
    assert records == {
        "fence/1": "v1 1 exec/a1\n",
        "fence/2": "v1 2 exec/a2\n",
        "pub/1-7": "v1 1-7 exec/a1/step-7\n",
        "start/1": "v1 none -\n",
        "start/2": "v1 1-7 exec/a1/step-7\n",
    }


def test_jobs_on_one_volume_are_apart_and_the_volume_can_move(job):
    job.save(1, 1)
    assert job.sibling("other").resume(2).path is None
    moved = job.folder.parent.rename(job.folder.parent.with_name("elsewhere"))
    assert Job(moved / "uid", job.kinds).resume(2).path == moved / "uid/exec/a1/step-1"


def test_pruning_keeps_three_and_the_starting_point_and_reclaims_the_rest(job):
    job.env = {}
    job.save(1, 1, 2, 3, 4)
    job.write(1, 5, "half-written")
    assert job.names("pub") == {"1-2", "1-3", "1-4"}
    job.save(2, 5, 6)
    assert job.stored() == {"1-4", "1-5", "2-5", "2-6"}
    assert job.resume(2).text == "1-4"
    job.save(3, 7)
    assert job.stored() == job.names("pub") == {"2-6", "3-7"}


def test_a_path_stays_while_a_kept_marker_names_it_or_part_of_it(job):
    inner = job.write(1, 1, "folder/inner")
    for step, path in enumerate([inner, inner, inner.parent, inner]):
        assert job.publish(1, step, path).code == 0
        assert inner.exists()
    job.save(1, 4)
    assert job.stored() == {"1-4"}


def test_awkward_names_are_resumed_from_and_pruned_exactly(job):
    name = " -é '\"$(x)\\n * [a] " + os.fsdecode(b"\xff ")
    bystander = job.write(1, 0, name.replace("* [a]", "b a"))
    folder = job.write(1, 1, f"{name}/part").parent
    assert job.publish(1, 1, f"{folder}/").code == 0
    assert job.publish(1, 2, job.write(1, 2, name + "*")).code == 0
    assert not folder.exists()
    assert bystander.exists()
    assert job.resume(2).path == job.own(1) / (name + "*")


def test_a_step_is_decimal_and_its_first_path_stands(job):
    assert job.publish(1, "0089", job.write(1, 89)).code == 0
    again = job.publish(1, 89, job.write(1, 0))
    assert (again.code, "already published" in again.err) == (0, True)
    assert job.names("pub") == {"1-89"}
    assert job.resume(2).text == "1-89"


def test_bad_steps_and_paths_are_refused(job):
    good, foreign = job.write(1, 1), job.write(11, 1)
    (job.own(1) / "link").symlink_to(foreign)
    for step in ["", "-1", "1.5", "1e3", "٣", "1" * 16]:
        assert job.publish(1, step, good).refused("STEP must be a whole number"), step
    for path in ["", job.own(1) / "missing"]:
        assert job.publish(1, 1, path).refused("does not exist"), path
    for path in [job.own(1), job.own(1) / "../a11/step-1", job.own(1) / "link", job.write(1, 1, "step-1\n")]:
        assert job.publish(1, 1, path).refused("must lie under"), path
    assert not list(job.folder.glob("pub/*"))


def test_a_wrong_setup_says_what_to_change(job):
    assert job.resume(1, DISPATCH_CHECKPOINT_DIR="").refused("set spec.checkpoint")
    assert job.resume(1, DISPATCH_CHECKPOINT_MODE="shared").refused("isolated checkpoints only")
    assert job.resume(1, DISPATCH_EPOCH="").refused("DISPATCH_EPOCH")
    assert job.resume(1, DISPATCH_ATTEMPT="b").refused("must end in")
    assert job.publish(1, 1, job.write(1, 1), DISPATCH_CHECKPOINT_KEEP="0").refused("1 or more")
    assert job.resume(1, NO_LINKS="/fence/").refused("needs hard links")
    assert job.resume(1).path is None
    assert job.resume(2, DISPATCH_EPOCH="1").refused("belongs to another execution")


def test_torn_and_stray_files_are_neither_resumed_from_nor_obeyed(job):
    job.save(1, 1)
    job.write(1, 2)
    outside = job.folder / "precious"
    outside.touch()
    strays = {
        "pub/1-2": "v1 1-2 exec/a1/step-2",
        "pub/1-3": "",
        "pub/1-4": "v1 1-4 exec/a1/gone\n",
        "pub/1-5": "v1 1-2 exec/a1/step-2\n",
        "pub/1-6": "v1 1-6 exec/../precious\n",
        "pub/1-7": "\0" * 22,
        "pub/1-08": "v1 1-08 exec/a1/step-2\n",
        "pub/1-9~": "v1 1-9~ exec/a1/step-2\n",
        "start/2": "",
        "start/99": "v1 1-2 exec/a1/st",
        "start/notes": "v1 none -\n",
        "fence/99": "",
    }
    for name, text in strays.items():
        (job.folder / name).write_text(text)
    (job.folder / "pub/1-10").mkdir()
    assert job.resume(3).text == "1-1"
    job.save(3, 3, 4)
    assert outside.exists()
    assert "3-3" not in job.stored()


def test_a_damaged_start_or_lost_data_is_an_error_rather_than_a_guess(job):
    job.save(1, 1)
    job.resume(2).path.unlink()
    assert job.resume(2).refused("is gone")
    assert job.resume(3).refused("is gone")
    job.save(1, 2)
    (job.folder / "start/2").write_text("v1 1-")
    assert job.resume(4).refused("start/2 is damaged")


@pytest.mark.parametrize("links", [True, False])
def test_resume_from_survives_the_other_job_and_chains(job, links):
    job.publish(5, 1, job.write(5, 1, "folder/part").parent)
    before = sorted(job.folder.rglob("*"))
    second = job.sibling("second", DISPATCH_CHECKPOINT_FROM=str(job.folder))
    part = second.resume(1, **({} if links else {"NO_LINKS": "/.from."})).path / "part"
    assert part.samefile(job.own(5) / "folder/part") == links
    assert sorted(job.folder.rglob("*")) == before
    shutil.rmtree(job.folder)
    assert second.resume(2).path == part.parent
    third = job.sibling("third", DISPATCH_CHECKPOINT_FROM=str(second.folder))
    assert (third.resume(1).path / "part").read_text() == "5-1"


def test_resume_from_starts_from_zero_only_if_the_other_job_did(job):
    second = job.sibling("second", DISPATCH_CHECKPOINT_FROM=str(job.folder))
    third = job.sibling("third", DISPATCH_CHECKPOINT_FROM=str(second.folder))
    assert second.resume(1).refused("no job has started")
    assert third.resume(1).refused("no job has started")
    job.resume(1)
    result = second.resume(2)
    assert result.path is None
    assert "nothing was published" in result.err


def test_the_shipped_files_are_small_and_run_from_their_own_folder(tmp_path):
    # They travel in a pod's annotations, whose 256 KiB the user needs too.
    sets = [helper_files(bucket=True, framework=framework) for framework in (None, "transformers", "lightning")]
    assert max(sum(map(len, files.values())) for files in sets) < 100 * 1024
    others = {"__init__.py", "inject/stacks.py", "fetch_upload.py"}
    on_disk = {str(file.relative_to(HELPERS)) for file in HELPERS.rglob("*.py")} - others
    assert set().union(*sets) == on_disk | {"dispatch-checkpoint", "dispatch-progress"}
    (tmp_path / "dispatch-checkpoint").write_text(helper_files()["dispatch-checkpoint"])
    (tmp_path / "dispatch-checkpoint").chmod(0o555)
    usage = subprocess.run([tmp_path / "dispatch-checkpoint", "publish"], capture_output=True, text=True)
    assert (usage.returncode, "publish STEP PATH" in usage.stderr) == (2, True)
