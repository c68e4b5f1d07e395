"""What fits into the ConfigMap with a job's kept output."""

import json

import pytest

from dispatch_operator.api.history import Execution, Suspect
from dispatch_operator.controller.clock import now
from dispatch_operator.core.kept_output import JOB_BYTES, KeptOutput, key_for
from dispatch_operator.core.port import TAIL_BYTES, JobRef

JOB = JobRef("default", "job", "uid")


def execution(number, **loss):
    return Execution(id=f"abc-{number}-1", epoch=number, submission=number, attempt=1, cause="unknown", **loss)


def full(executions, ranks, byte=b"x"):
    return KeptOutput({key_for(one.id, rank): byte * TAIL_BYTES for one in executions for rank in range(ranks)})


def test_only_the_given_executions_stay_and_few_ranks_stay_whole():
    executions = [execution(number) for number in range(1, 5)]
    kept = full(executions, 5)

    kept.fit(executions[1:], JOB_BYTES)

    assert kept == full(executions[1:], 5)


def test_of_many_ranks_culprits_and_suspects_stay_whole_and_every_other_gets_some():
    suspects = [Suspect(rank=rank, last_output_at=now()) for rank in (700, 3)]
    executions = [execution(1, rank=900), execution(2, suspects=suspects), execution(3)]
    kept = full(executions, 1024)

    kept.fit(executions, JOB_BYTES)

    whole = {key for key, text in kept.texts.items() if len(text) == TAIL_BYTES}
    assert whole == {"abc-1-1.900", "abc-2-1.700", "abc-2-1.3"}
    assert min(map(len, kept.texts.values())) > 200
    assert sum(len(key) + len(text) for key, text in kept.texts.items()) <= JOB_BYTES


@pytest.mark.parametrize("byte", [b"x", b"\0", b"\n"])
def test_whatever_is_printed_it_is_read_back_from_a_request_that_the_server_takes(byte):
    kept = full([execution(1)], 20, byte)
    kept.fit([execution(1)], JOB_BYTES)

    document = kept.document(JOB, None)

    assert KeptOutput.from_document(document) == kept
    assert len(json.dumps(document)) < 3 * JOB_BYTES
