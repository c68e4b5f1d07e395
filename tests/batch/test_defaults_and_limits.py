"""What a batch does when it is told nothing, and when its record grows too large."""

from batch.server import BATCHES
from batch.world import NAME, started
from dispatch_operator.api.escalation import Escalation
from dispatch_operator.api.status import RecordedAnswer
from dispatch_operator.core.batch.record import shrink_to_fit
from dispatch_operator.core.record import fits
from simulation.timeline import START


def test_without_a_group_size_each_task_gets_a_job():
    world = started(3, None)

    assert "groupSize" not in world.server.objects[BATCHES][NAME]["spec"]
    assert world.created == [("b-0", [0]), ("b-1", [1]), ("b-2", [2])]


def test_the_cause_of_a_batch_says_whether_its_tasks_failed():
    causes = [started(2).finish(failing=failing).record.outcome.cause for failing in ((), (1,))]

    assert causes == ["none", "non-zero-exit"]


def with_answers(count):
    record = started(1).record
    record.escalations = [Escalation(id="failed:tasks", detail="why", committed_at=START, acked_at=START)]
    fields = {"action": "ack", "note": "n" * 300, "result": "applied", "recorded_at": START}
    record.answers = [RecordedAnswer(id=f"a{number}", **fields) for number in range(count)]
    return record


def test_a_record_that_fits_keeps_every_detail():
    shrink_to_fit(record := with_answers(10))

    assert record == with_answers(10)


def test_a_record_that_is_too_large_keeps_only_the_notes_of_its_last_four_answers():
    shrink_to_fit(record := with_answers(200))

    assert fits(record)
    assert [answer.id for answer in record.answers if answer.note] == ["a196", "a197", "a198", "a199"]
