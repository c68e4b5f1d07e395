"""`DispatchJob.spec`. The models check each field alone; the planner checks how fields fit together."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dispatch_operator.api.after import Entry
from dispatch_operator.api.kubeflow import Kubeflow
from dispatch_operator.api.model import Input
from dispatch_operator.api.policy import Policy
from dispatch_operator.api.slurm import Slurm
from dispatch_operator.api.text import (
    BucketUrl,
    EnvName,
    FallbackName,
    ObjectName,
    Path,
    PathOrEmpty,
    Text,
    Uid,
    Word,
    WordOrEmpty,
)
from dispatch_operator.api.units import Cpu, Duration, Limit, LimitOrEmpty, Memory
from dispatch_operator.api.upload import Upload
from dispatch_operator.api.vocabulary import AnswerAction

MAX_NODES = 1024
MAX_FALLBACKS = 8
MAX_ANSWERS = 100
MAX_ARGUMENTS = 4096
ANSWER_LIST: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"]}


class Resources(Input):
    cpu: Cpu | None = None
    """Cores requested for each node, such as 2 or 500m."""
    memory: Memory | None = None
    """Memory for each node, such as 4Gi. It is both the request and the limit."""
    gpus: int | None = Field(None, ge=0, le=1024)
    """GPUs for each node."""
    gpu_resource: Word | None = None
    """The name under which the cluster offers GPUs. Default: nvidia.com/gpu."""


class Checkpoint(Input):
    mode: Literal["isolated", "shared"] = "isolated"
    """isolated: each execution writes to its own folder and publishes what is finished. shared: all write to
    one folder, so every resubmit, restart and requeue rule takes effect as a hold."""
    claim_name: ObjectName | None = None
    """The PersistentVolumeClaim that holds the checkpoints."""
    volume: ObjectName | None = None
    """Instead of claimName: the name of a volume in pod.spec.volumes."""
    path: Path | None = None
    """Instead of a volume, on a scheduler outside Kubernetes: a folder on its shared file system."""
    url: BucketUrl | None = None
    """Instead of a volume: a folder in a bucket, as s3://, gs:// or az://. The job's Python needs obstore."""
    framework: Literal["transformers", "lightning"] | None = None
    """Makes that framework's Trainer resume and publish, with no change to the script or the image."""
    keep: int = Field(3, ge=1, le=10_000)
    """How many published checkpoints to keep."""
    resume_from: Uid | None = None
    """The UID of another job, whose last checkpoint on the same volume or url this one starts from."""


class Output(Input):
    read: bool = True
    """The job's output must be readable."""
    follow: bool = False
    """It must be readable as it is written."""
    retain: bool = False
    """It must outlive the execution that wrote it."""


class Gang(Input):
    timeout: Limit = "2m"
    """How long some ranks may hold nodes while others have none. The attempt is then given back, and made again with
    twice this time."""


class Submit(Input):
    max_retries: int = Field(10, ge=0, le=10_000)
    """How many attempts may follow a submission's first, after temporary refusals or no answer."""
    first_wait: Duration = "10s"
    """The wait before the first retry."""
    factor: float = Field(2, ge=1, le=100)
    """What each wait is multiplied by to give the next."""
    max_wait: Duration | None = None
    """The longest wait."""


class Fallback(Input):
    name: FallbackName
    """What the plan and status call it."""
    backend: ObjectName | None = None
    """Another backend. The fields of the spec that it cannot read are left behind, and the plan names them."""
    image: Word | None = None
    """In place of image."""
    queue: WordOrEmpty | None = None
    """In place of queue. Empty text names none."""
    priority: WordOrEmpty | None = None
    """In place of priority. Empty text names none."""
    resources: Resources | None = None
    """In place of all of resources."""
    setup: list[Text] | None = Field(None, max_length=256)
    """In place of setup."""
    working_dir: PathOrEmpty | None = None
    """In place of workingDir. Empty text names none."""
    pod: dict[str, Any] | None = None
    """In place of all of pod."""
    kubeflow: Kubeflow | None = None
    """In place of all of kubeflow."""
    slurm: Slurm | None = None
    """In place of all of slurm."""
    time_limit: LimitOrEmpty | None = None
    """In place of timeLimit. Empty text names none."""

    @property
    def replaced(self) -> dict[str, Any]:
        """The values that it puts in the spec, by the names of the model's fields."""
        return {field: None if value == "" else value for field, value in self if field != "name" and value is not None}


class Answer(Input):
    id: str = Field(min_length=1, max_length=63)
    """Any name that no earlier answer to this job had. Each id is acted on once."""
    action: AnswerAction
    """release ends a hold and resubmits. abandon stops waiting for what an escalation names. give-up fails
    the job. ack marks an escalation as seen."""
    target: str | None = Field(None, max_length=512)
    """For release, status.hold.instance. For abandon and ack, an escalation's id."""
    note: str | None = Field(None, max_length=1024)
    """Why, for the record."""


class JobTemplate(Input):
    EXTENSIONS: ClassVar[tuple[str, ...]] = ("pod", "kubeflow", "slurm")

    backend: ObjectName = "pods"
    """Where the job runs: pods, kubeflow, or the name of a DispatchBackend."""
    image: Word | None = None
    """The container image. Not needed on Slurm."""
    env: dict[EnvName, Text] = Field(default_factory=dict, max_length=1024)
    """Environment variables with literal values. Secrets come through pod."""
    working_dir: Path | None = None
    """The folder in which the command starts."""
    upload: Upload | None = None
    """A packed folder, which becomes the working directory. `kubectl dispatch run --upload` writes this."""
    setup: list[Text] = Field(default_factory=list, max_length=256)
    """Shell lines that run before the command, in its environment. The first that fails ends the rank."""
    nodes: int = Field(1, ge=1, le=MAX_NODES)
    """How many ranks run together, one pod or Slurm node each."""
    gang: Gang | None = None
    """No rank starts until every rank has a node. For pods and Kubeflow, without a queue."""
    resources: Resources = Resources()
    """What each rank needs."""
    queue: Word | None = None
    """A Kueue LocalQueue, or a Slurm partition."""
    priority: Word | None = None
    """A PriorityClass, or under Kueue a WorkloadPriorityClass."""
    time_limit: Limit | None = None
    """How long an execution may run, from the start of its first rank. Past it the cause is time-limit."""
    queue_limit: Limit | None = None
    """How long a rank may wait for a node. Past it the cause is no-capacity."""
    launch_limit: Limit = "15m"
    """How long a rank that has a node may take to start. Past it the cause is launch-failed. A person is called
    when only some of the ranks have had nodes for this long."""
    node_lost_after: Duration = "30s"
    """How long a rank's node may be not Ready. Past it the cause is node-lost."""
    node_silent_after: Duration | None = None
    """How long a rank's node may go without renewing its Lease, at least 20s. Past it the cause is node-lost."""
    hang_timeout: Limit | None = None
    """How long all ranks may go without a line of output or a heartbeat. Past it the cause is hung."""
    after: list[Entry] = Field(default_factory=list, max_length=32)
    """Jobs and batches in this namespace that must succeed first. dj/NAME and dbatch/NAME name one kind; a bare
    name that is both means the job."""
    checkpoint: Checkpoint | None = None
    """Where executions keep checkpoints."""
    progress: bool = False
    """Gives the job DISPATCH_HELPERS/dispatch-progress, to report its step. A job with a checkpoint always has it."""
    output: Output = Output()
    """What you rely on the job's output for. The plan checks it against the backend."""
    pod: dict[str, Any] | None = None
    """A PodTemplateSpec, merged with the operator's own. The job's container is named main."""
    kubeflow: Kubeflow | None = None
    """For the kubeflow backend."""
    slurm: Slurm | None = None
    """For a backend with the slurm adapter."""
    submit: Submit = Submit()
    """How a submission is retried when the scheduler refuses it for now, or does not answer."""
    unresolved_age: Limit = "10m"
    """How long an attempt that got no answer is looked for before policy.unmatched applies."""
    cleanup_deadline: Limit = "30m"
    """How long a finished job may stay unsettled before it escalates."""
    policy: Policy = Policy()
    """Which failures the job recovers from, and how."""
    fallbacks: list[Fallback] = Field(default_factory=list, max_length=MAX_FALLBACKS)
    """Other capacity, which rules with fallBack or whenSpent: fall-back move the job to, in order. Each replaces
    whole fields of this spec, and takes nothing from the fallbacks before it."""

    @property
    def backends(self) -> list[str]:
        """The spec's own, and then each fallback's."""
        return [self.backend, *(fallback.backend or self.backend for fallback in self.fallbacks)]


class JobSpec(JobTemplate):
    EDITABLE: ClassVar[tuple[str, ...]] = ("ttlAfterFinished", "cancel", "answers")

    command: list[Text] = Field(default_factory=list, max_length=MAX_ARGUMENTS)
    """The program and its arguments. They reach the process byte for byte; no shell reads them."""
    args: list[Text] | None = Field(None, max_length=MAX_ARGUMENTS)
    """Arguments that follow command. Without a command they go to the image's ENTRYPOINT, in place of its CMD, and an
    empty list runs the image as it is."""
    report: bool = False
    """Gives each rank the file DISPATCH_REPORT, to leave a one-word report in. Reports are kept in status, and later
    executions get those of all ranks in DISPATCH_REPORTED. Batches use it to skip finished tasks."""
    array: bool = False
    """The ranks are independent: each starts when it can, has its own timeLimit, and has no leader."""
    ttl_after_finished: Duration | None = None
    """Deletes the job this long after it has settled, unless an escalation is open or a dependent still needs it.
    It can be set, changed or removed at any time."""
    plan_only: bool = False
    """Plan, and create nothing until this is removed."""
    cancel: bool = False
    """Stops the job. Final once it is recorded in status."""
    answers: list[Answer] = Field(default_factory=list, max_length=MAX_ANSWERS, json_schema_extra=ANSWER_LIST)
    """Answers to holds and escalations. Each is final once it is recorded in status."""

    @model_validator(mode="after")
    def _join_args_to_command(self) -> Self:
        """So that an adapter which knows only `command` still runs all of it."""
        if self.command and self.args:
            # The model is frozen against assignment.
            self.__dict__.update(command=[*self.command, *self.args], args=[])
        return self

    @property
    def runs_entrypoint(self) -> bool:
        return not self.command and self.args is not None
