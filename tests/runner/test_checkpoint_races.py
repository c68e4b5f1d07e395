"""What a job sees when calls overlap. CHECKPOINT_SEEDS=500 runs more random interleavings."""

import os
import random

import pytest

from runner.checkpoint_rig import KINDS, Job


def test_what_a_zombie_publishes_is_void_and_later_reclaimed(job):
    job.save(1, 1)
    job.save(2, 2)  # Never calls resume.
    late = job.publish(1, 9, job.write(1, 9))
    assert (late.code, "superseded" in late.err) == (0, True)
    assert job.resume(2).text == "1-1"
    job.save(2, 3)
    assert job.stored() == {"1-1", "2-3"}
    assert job.resume(3).text == "2-3"


def test_a_zombie_cannot_prune_what_is_about_to_be_chosen(job):
    job.save(1, 1)
    new = job.call(2, "resume").until("ln", "/start/")
    job.save(1, 2, 3)
    assert new.finish().text == "1-1"
    assert job.resume(3).text == "1-1"


def test_a_prune_under_way_spares_what_a_new_execution_chooses(job):
    job.save(1, 1)
    zombie = job.call(1, "publish", 2, job.write(1, 2)).until("ls", "/pub")
    zombie.until("ls", "/fence").step()
    chosen = job.resume(2)
    job.save(1, 3)
    assert zombie.finish().code == 0
    assert chosen.text == "1-2"


@pytest.mark.parametrize("listing", ["/pub", "/start"])
def test_a_slow_chooser_does_not_take_what_a_start_in_between_made_void(job, listing):
    job.save(1, 1)
    slow = job.call(3, "resume").until("ls", listing)
    job.resume(2)
    job.save(1, 2)
    assert slow.finish().text == "1-1"


def test_an_older_execution_that_starts_late_counts_for_nothing(job):
    job.save(1, 1)
    late = job.call(3, "resume").until("ln", "/start/")
    job.resume(4)
    assert late.finish().text == "1-1"
    job.save(3, 2)
    assert job.resume(2).refused("superseded")
    assert job.resume(5).text == "1-1"


@pytest.mark.parametrize("pause", [("ls", "/start"), ("ln", "/start/")])
def test_a_slow_rank_follows_the_rank_that_decided(job, pause):
    job.save(1, 1)
    slow = job.call(2, "resume").until(*pause)
    job.save(1, 2)
    job.save(2, 3)
    result = slow.finish()
    assert (result.text, result.err) == ("1-2", "")


def test_ranks_running_freely_agree_and_share_one_copy_and_one_marker(job):
    job.save(1, 1)
    second = job.sibling("second", DISPATCH_CHECKPOINT_FROM=str(job.folder))
    ranks = [second.call(1, "resume").release() for _ in range(3)]
    (path,) = {rank.finish().path for rank in ranks}
    assert second.names("exec/a1") == {path.parent.name}
    data = second.write(1, 2)
    ranks = [second.call(1, "publish", 2, data).release() for _ in range(3)]
    assert {(result.code, result.err) for result in (rank.finish() for rank in ranks)} == {(0, "")}
    assert second.names("pub") == {"1-2"}


@pytest.mark.parametrize("pause", [("ls", "uid/start"), ("ln", "/.from.")])
def test_resume_from_a_job_that_prunes_meanwhile_looks_again(job, pause):
    job.save(1, 1)
    second = job.sibling("second", DISPATCH_CHECKPOINT_FROM=str(job.folder))
    reader = second.call(1, "resume").until(*pause)
    job.save(1, 2)
    assert reader.finish().text == "1-2"
    assert second.stored() == {"1-2"}


class Model:
    """Watches links appear, one file operation at a time, and knows which checkpoints count."""

    def __init__(self, job):
        self.job = job
        self.starts = {}  # epoch -> the checkpoint it names
        self.counted = []  # checkpoints published while no later execution had started

    def best(self):
        if not self.starts:
            return (0, 0)
        last = max(self.starts)
        return max([self.starts[last], *(c for c in self.counted if c[0] == last)])

    def check(self):
        for marker in self.job.folder.glob("pub/[0-9]*"):
            checkpoint = parse(marker.name)
            if checkpoint[0] == max(self.starts) and checkpoint not in self.counted:
                self.counted.append(checkpoint)
        for start in self.job.folder.glob("start/[0-9]*"):
            epoch, chosen = int(start.name), parse(start.read_text().split()[1])
            if epoch not in self.starts:
                assert chosen == (0, 0) or chosen in self.counted, "resumed from a void checkpoint"
                self.starts[epoch] = chosen
            assert self.starts[epoch] == chosen, "a start file changed"
        if self.starts:
            last = max(self.starts)
            for epoch, step in {self.starts[last], self.best()} - {(0, 0)}:
                assert (self.job.own(epoch) / f"step-{step}").exists(), "pruned what may be resumed from"


def parse(label):
    return (0, 0) if label in (None, "none") else tuple(map(int, label.split("-")))


@pytest.mark.parametrize("seed", range(int(os.getenv("CHECKPOINT_SEEDS", "3"))))
def test_random_interleavings_keep_the_promises(seed, tmp_path):
    chance = random.Random(seed)
    kinds = chance.choices(KINDS, k=7)
    job = Job(tmp_path.resolve(), kinds, {"DISPATCH_CHECKPOINT_KEEP": chance.choice("112")})
    model, running = Model(job), []

    def advance():
        call, epoch, resuming = entry = chance.choice(running)
        for _ in range(chance.choice([1, 1, 2, 20])):
            going = call.step()
            model.check()
            if not going:
                running.remove(entry)
                result = call.finish()
                if epoch >= max(model.starts):
                    assert result.code == 0, result.err
                    assert not resuming or parse(result.text) == model.starts[epoch]
                return

    for step in range(1, 17):
        epoch = 8 + step // 4 + chance.choice([-1, 0, 0, 0, 1])
        resuming = chance.random() < 0.3
        arguments = ["resume"] if resuming else ["publish", step, job.write(epoch, step)]
        running.append((job.call(epoch, *arguments), epoch, resuming))
        while running and (len(running) > 3 or chance.random() < 0.6):
            advance()
    while running:
        advance()
    assert parse(job.resume(100).text) == model.best()
    job.save(100, 1)
    job.save(101, 2)
    assert job.stored() == {"100-1", "101-2"}
