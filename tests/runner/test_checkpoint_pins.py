"""Pins, and the other ways in which a checkpoint outlives its turn."""

import json
import shutil
import subprocess

from runner.checkpoint_rig import HELPERS, Job


def test_a_pinned_checkpoint_outlives_any_number_of_executions(job):
    job.pin(1, 20, "best")
    job.save(1, 30, 40)
    for epoch in (2, 3, 4, 5):
        job.save(epoch, epoch * 100)
        assert job.pinned(epoch, "best") == "1-20"
    assert job.resume(6).text == "5-500"
    assert job.stored() == {"1-20", "4-400", "5-500"}
    assert job.pinned(6, "bes") is None


def test_a_higher_step_takes_the_pin_and_frees_the_one_before(job):
    job.pin(1, 1, "best", "early")
    job.pin(1, 2, "best")
    job.pin(1, 4, "best")
    job.pin(1, 3, "best", "late")
    job.save(1, 5)
    assert [job.pinned(1, name) for name in ("best", "early", "late")] == ["1-4", "1-1", "1-3"]
    assert job.stored() == {"1-1", "1-3", "1-4", "1-5"}
    job.pin(2, 1, "best", "early", "late")
    job.save(2, 2)
    job.save(3, 3)
    assert job.stored() == {"2-1", "2-2", "3-3"}


def test_a_zombie_can_neither_move_a_pin_nor_prune_it(job):
    job.pin(1, 1, "best")
    job.save(1, 2)
    job.resume(2)
    job.pin(1, 3, "best")
    job.save(1, 4)
    assert (job.pinned(2, "best"), job.pinned(3, "best")) == ("1-1", "1-1")


def test_pins_are_further_lines_which_the_first_release_ignores(job):
    job.pin(1, 7, "best")
    job.save(1, 8)
    job.resume(2)
    assert (job.folder / "pub/1-7").read_text() == "v1 1-7 exec/a1/step-7\npin best exec/a1/step-7\n"
    assert (job.folder / "start/2").read_text() == "v1 1-8 exec/a1/step-8\npin best exec/a1/step-7\n"


def test_a_pin_that_cannot_be_kept_is_an_error(job):
    for name in ("", "-x", "a b", "a/b", "é", "x" * 64):
        assert job.pin(1, 1, name).refused("a pin's name must be"), name
    job.save(1, 1)
    assert job.pin(1, 1, "best").refused("already published without this pin")


def test_resume_from_brings_the_pins_along(job):
    job.pin(1, 1, "best")
    job.pin(1, 2, "last")
    second = job.sibling("second", DISPATCH_CHECKPOINT_FROM=str(job.folder), DISPATCH_CHECKPOINT_KEEP="1")
    assert second.resume(1).text == "1-2"
    shutil.rmtree(job.folder)
    second.save(1, 3)
    second.save(2, 4)
    assert (second.pinned(3, "best"), second.pinned(3, "last")) == ("1-1", "1-2")


def test_the_best_checkpoint_of_transformers_is_pinned_unasked(job):
    for epoch, step, best in ((1, 2, 2), (1, 20, 20), (1, 200, 20), (2, 300, 20), (3, 400, 20)):
        folder = job.write(epoch, step, f"checkpoint-{step}/weights").parent
        state = {"best_model_checkpoint": str(job.own(1) / f"checkpoint-{best}")}
        (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))
        assert job.publish(epoch, step, folder).code == 0
    assert {path.name for path in job.folder.glob("exec/*/*")} == {"checkpoint-20", "checkpoint-300", "checkpoint-400"}


def test_a_task_resumes_from_the_latest_earlier_job_in_which_it_started(job):
    def task(uid, index, earlier=""):
        return Job(job.folder.parent / uid / f"task-{index}", job.kinds, {"DISPATCH_CHECKPOINT_EARLIER": earlier})

    task("first", 0).save(1, 1)
    task("second", 0, "first").save(1, 2)
    task("third", 0).own(1).mkdir(parents=True)
    assert task("fourth", 0, "third second first").resume(1).text == "1-2"
    fresh = task("fourth", 1, "third second first").resume(1)
    assert (fresh.path, fresh.err) == (None, "")


def test_a_folder_is_unused_until_the_first_call(job):
    env = {"DISPATCH_EPOCH": "2", "DISPATCH_ATTEMPT": "a2", "DISPATCH_CHECKPOINT_DIR": str(job.own(2))}

    def unused():
        return subprocess.run(["sh", HELPERS / "dispatch-checkpoint", "unused"], env=env).returncode == 0

    assert not unused(), "a folder that cannot be seen proves nothing"
    job.write(1, 1)
    assert unused()
    job.resume(1)
    assert not unused()
