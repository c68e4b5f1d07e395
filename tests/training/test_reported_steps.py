"""The integrations report their steps, their total, and what they publish and resume from."""

from dispatch_operator.core import progress
from training.test_trainers import framework, servers, training  # noqa: F401


def test_an_unedited_script_reports_how_far_it_is(training, tmp_path):  # noqa: F811
    job = training({})

    def reported(run):
        job.env["DISPATCH_PROGRESS"] = str(tmp_path / f"rank-{job.epoch}")
        notes = f"rank-{job.epoch}.*"
        return run(), progress.parse(" ".join(file.read_text().split()[0] for file in tmp_path.glob(notes)))

    _, first = reported(lambda: job.stopped_at(3))
    ended, second = reported(job.execute)

    last = ended.steps[-1]
    assert (first.step, first.total, first.published, first.resumed) == (3, last, 3, None)
    assert (second.step, second.total, second.published) == (last, last, last)
    assert (second.resumed.epoch, second.resumed.step) == (1, 3)
