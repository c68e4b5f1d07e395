"""`DispatchBatch.spec`: many tasks, and how they are packed into jobs."""

import re
from functools import partial
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from dispatch_operator.api.job import ANSWER_LIST, MAX_ANSWERS, Answer, JobTemplate
from dispatch_operator.api.model import Input
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.schema import KEEP_UNKNOWN
from dispatch_operator.api.text import EnvName, Text, Uid, Word
from dispatch_operator.api.units import Duration, Limit, span
from dispatch_operator.api.vocabulary import BatchAnswerAction

MAX_TASKS = 1_000_000
MAX_ACTIVE_JOBS = 500


def _value_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _tolerance(value: object) -> int | str:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    if isinstance(value, str) and re.fullmatch(r"(100|[0-9]{1,2}(\.[0-9]{1,6})?)%", value):
        return value
    raise ValueError("must be a number of tasks, such as 10, or a percentage up to 100, such as 2.5%")


def _delay(text: str) -> str:
    if text not in ("none", "auto"):
        try:
            span(text)
        except ValueError:
            raise ValueError("must be none, auto, or a duration such as 5s") from None
    return text


def _ranges(value: object, limit: int = 1024) -> str:
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError('must be text, such as "3,7-9"')
    if len(text := str(value)) > limit:
        raise ValueError(f"is longer than the limit of {limit} characters")
    Ranges.parse(text)
    return text


_STRING_OR_INTEGER = WithJsonSchema({"x-kubernetes-int-or-string": True})
_Indexes = Annotated[str, PlainValidator(partial(_ranges, limit=1_000_000)), _STRING_OR_INTEGER]
MatrixValue = Annotated[Text, BeforeValidator(_value_as_text), WithJsonSchema({KEEP_UNKNOWN: True})]


class Task(Input):
    name: Word | None = None
    """A name to show beside the task's index."""
    command: list[Text] = Field(min_length=1, max_length=4096)
    """The program and its arguments. No shell reads them."""
    env: dict[EnvName, Text] = Field(default_factory=dict, max_length=1024)
    """Environment variables, on top of the template's."""
    working_dir: Text | None = None
    """Its folder, which may be relative to the template's."""
    group: Word | None = None
    """Tasks with the same group share a job, in the order written. Give it on all tasks or on none."""


class Sweep(Input):
    command: list[Text] = Field(min_length=1, max_length=4096)
    """The program and its arguments, the same for every task. Each gets DISPATCH_TASK_INDEX."""
    count: int | None = Field(None, ge=1, le=MAX_TASKS)
    """How many tasks."""
    matrix: dict[EnvName, Annotated[list[MatrixValue], Field(min_length=1)]] | None = Field(
        None, min_length=1, max_length=64
    )
    """Instead of count: one task for each combination, given as environment variables. Keys are sorted, and
    the last varies fastest."""
    working_dir: Text | None = None
    """Each task's folder. {index} stands for its index."""


class EarlierJob(Input):
    uid: Uid
    """The job's UID, which names the folder of its tasks' checkpoints. The job need not exist any more."""
    tasks: _Indexes
    """The indexes of the tasks that it ran, such as "3,7-9"."""


class BatchAnswer(Answer):
    action: BatchAnswerAction  # type: ignore[assignment]
    """release, abandon and ack are passed on to the jobs that the escalation gathers. give-up fails the batch.
    resume goes on submitting after a refusal. retry-failed submits the failed tasks again."""


class Controls(Input):
    """What can still be changed while a batch runs."""

    only: Annotated[str, PlainValidator(_ranges), _STRING_OR_INTEGER] | None = None
    """Submit just these task indexes, such as "3,7-9". Without it, all that are not yet submitted."""
    max_active_jobs: int = Field(100, ge=1, le=MAX_ACTIVE_JOBS)
    """How many of the batch's jobs may be unfinished at once."""
    tolerate: Annotated[int | str, PlainValidator(_tolerance), _STRING_OR_INTEGER] = 0
    """How many tasks may fail, as a number or a percentage, for the batch still to succeed."""


class BatchSpec(Controls):
    EDITABLE: ClassVar[tuple[str, ...]] = ("only", "maxActiveJobs", "tolerate", "ttlAfterFinished", "cancel", "answers")
    LEFT_OUT: ClassVar[dict[str, str]] = {
        "args": "a batch starts its tasks from sh, which cannot know the image's entrypoint; "
        "put the program and its arguments in the command of each task, or of the sweep",
        "ttlAfterFinished": "a batch's jobs are deleted with the batch; move it to spec.ttlAfterFinished",
    }
    """Fields of a job that no part of a batch has, and what to tell someone who writes one."""

    template: JobTemplate = JobTemplate()
    """What each job is made from: a DispatchJob's spec without a command."""
    tasks: list[Task] = Field(default_factory=list, max_length=10_000)
    """The tasks, one by one."""
    sweep: Sweep | None = None
    """Instead of tasks: one command, many times."""
    indexes: _Indexes | None = None
    """The batch has just these of the tasks, such as "3,7-9", each with its own index and in its usual group. Unlike
    with only, the others are not counted and cannot be added later. `kubectl dispatch rerun --failed` writes it."""
    resume_from: list[EarlierJob] = Field(default_factory=list, max_length=20_000)
    """Jobs of earlier batches, newest first. A task starts from its checkpoint in the first in which it called the
    helper, on the same volume or url. `kubectl dispatch rerun` writes it."""
    group_size: int | None = Field(None, ge=0)
    """Tasks in each job; 0 means all in one. Default: 1."""
    chunks: int | None = Field(None, ge=1)
    """Instead of groupSize: this many jobs, of near-equal size."""
    shuffle: bool = True
    """Whether tasks are shuffled before they are grouped, so that slow neighbours are spread out."""
    seed: int = 42
    """The seed of the shuffle."""
    parallel_degree: int = Field(1, ge=1, le=1024)
    """How many tasks of one job run at once. The next wave starts when all of this one has ended."""
    gpu_round_robin: bool = False
    """Runs parallelDegree tasks on each of the job's GPUs, and shows each task only its own."""
    as_array: bool = False
    """Runs each task of a group as a pod, or an array element, of its own."""
    job_delay: Annotated[str, Field(max_length=32), AfterValidator(_delay)] = "none"
    """none; a duration between the starts of jobs; or auto, which spreads the starts of n jobs from 0.1n to
    0.2n seconds if there are more than 100."""
    task_retries: int = Field(0, ge=0, le=100)
    """How often a task that fails is run again at once."""
    task_time_limit: Limit | None = None
    """How long one run of a task may take. Past it the task is stopped, and has failed."""
    ttl_after_finished: Duration | None = None
    """Deletes the batch this long after it has settled, unless an escalation is open or a dependent still needs it."""
    plan_only: bool = False
    """Plan, and create nothing until this is removed."""
    cancel: bool = False
    """Stops the batch and its jobs. Final once it is recorded in status."""
    answers: list[BatchAnswer] = Field(default_factory=list, max_length=MAX_ANSWERS, json_schema_extra=ANSWER_LIST)
    """Answers to escalations. Each is final once it is recorded in status."""
