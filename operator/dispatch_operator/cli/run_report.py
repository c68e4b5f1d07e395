"""What `run` says on standard error about its job, and the code that it exits with."""

import time
from collections.abc import Iterator
from itertools import pairwise

from dispatch_operator.api.history import Execution
from dispatch_operator.cli.next_commands import answer_command, command_for
from dispatch_operator.cli.terminal import EXIT_FAILED, print_stderr, print_warning
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.notices import open_notices
from dispatch_operator.client.subjects import StoredJob, Subject
from dispatch_operator.client.timeline import ending, moving
from dispatch_operator.core.kept_output import blamed_ranks

EXIT_NO_CODE = 125
_UNSEEN_SECONDS = 5


class JobReport:
    def __init__(self, connection: Connection, job: StoredJob) -> None:
        self.job = job
        self._connection = connection
        self._began = time.monotonic()
        self._line = ""
        self._moves = 0
        self._told: set[str] = set()
        self._lost: set[str] = set()
        """The executions whose loss was told, and whose successor was not."""

    def state(self, job: StoredJob) -> None:
        self.job = job
        if job.phase is None and time.monotonic() - self._began < _UNSEEN_SECONDS:
            return
        for move in job.record.moves[self._moves :]:
            print_stderr(f"{moving(job, move)}.")
            self._moves += 1
        for lost, execution in pairwise(job.record.executions):
            # The phase Recovering may be over between two looks.
            if lost.id in self._lost:
                self._lost.remove(lost.id)
                print_stderr(f"{job} recovers from {lost.cause}, with execution {execution.id}.")
        line = f"{job} {job.phase or 'New'}: {job.record.message or 'No operator has seen it yet.'}"
        if line != self._line:
            print_stderr(line)
        self._line = line
        for notice in () if job.result else open_notices(job):
            if notice.id not in self._told:
                self._told.add(notice.id)
                if notice.type == "escalation":
                    print_stderr(f"{job} has escalated {notice.id}: {notice.description}")
                print_stderr(f"To {notice.action}: {answer_command(notice, self._connection)}")
                print_stderr(f"To give up: {command_for(self._connection, 'give-up', job.ref)}")

    def end(self, execution: Execution) -> None:
        if execution.cause in (None, "none"):
            return
        self._lost.add(execution.id)
        rank = next(iter(blamed_ranks(execution)), 0)
        if rank == 0 and not execution.evidence:
            # The rest of the detail is output that was just shown.
            execution = execution.model_copy(update={"detail": execution.summary or execution.detail})
        print_stderr("\n".join(ending(execution)).replace("\n", "\n  "))
        if rank:
            logs = command_for(self._connection, "logs", self.job.ref, "--rank", str(rank), "-e", execution.id)
            print_stderr(f"To read the output of rank {rank}: {logs}")

    def finish(self) -> None:
        record = self.job.record
        if record.result:
            print_stderr(f"Result: {record.result}")
        for warning in filter(None, [record.result_warning, record.checkpoint_warning]):
            print_warning(warning)


def exit_code(job: StoredJob) -> int:
    """A rank that was told to stop may exit with any code, 0 too. So only a code that ended the job is its own."""
    if job.result == "succeeded":
        return 0
    if job.result is None and job.phase == "Refused":
        return EXIT_FAILED
    outcome, last = job.record.outcome, next(reversed(job.record.executions), None)
    if outcome and last and outcome.cause == last.cause and last.cause in ("non-zero-exit", "out-of-memory"):
        # A shell would see 256 as 0.
        return last.exit_code if last.exit_code and 0 < last.exit_code < 256 else EXIT_NO_CODE
    return EXIT_NO_CODE


def ways_on(connection: Connection, subject: Subject) -> Iterator[str]:
    ref = subject.ref
    if isinstance(subject, StoredJob):
        yield f"To follow its output: {command_for(connection, 'logs', ref, '--follow')}"
    else:
        yield f"To see its results:   {command_for(connection, 'results', ref)}"
    yield f"To wait for its end:  {command_for(connection, 'watch', ref)}"
    yield f"To stop it:           {command_for(connection, 'cancel', ref)}"
