"""`status.escalations`: what each kind of escalation is, and how a person answers it."""

from typing import Literal, assert_never, get_args

from pydantic import AwareDatetime

from dispatch_operator.api.model import Model

EscalationKind = Literal[
    "foreign",
    "admin-held",
    "all-unknown",
    "unmatched",
    "refused",
    "failed",
    "overdue",
    "cleanup-deadline",
    "give-up",
    "unreachable",
    "unreadable-record",
    "partly-placed",
    "jobs",
]
"""`jobs` is a batch's one escalation for all of its jobs that report the same thing."""

_KINDS: dict[str, EscalationKind] = {kind: kind for kind in get_args(EscalationKind)}


def escalation_id(kind: EscalationKind, about: object = None) -> str:
    return kind if about is None else f"{kind}:{about}"


def kind_of(escalation: str) -> EscalationKind | None:
    """The kind in an escalation's id. None for a kind that a later release added."""
    return _KINDS.get(escalation.partition(":")[0])


def answer_to(kind: EscalationKind | None) -> Literal["ack", "abandon", "release", "cancel"]:
    """What answers a job's escalation of this kind."""
    match kind:
        case "foreign" | "all-unknown" | "unmatched" | "cleanup-deadline":
            return "abandon"
        case "overdue":
            return "release"
        case "admin-held" | "unreadable-record":
            return "cancel"
        case "refused" | "failed" | "give-up" | "unreachable" | "partly-placed" | "jobs" | None:
            return "ack"
        case _:
            assert_never(kind)


class Notice(Model):
    detail: str
    """What happened, and the command that answers it."""
    announced_at: AwareDatetime | None = None
    """When its Warning Event was stored."""
    delivered_at: AwareDatetime | None = None
    """When the operator's delivery target took it. Empty if there is no target."""

    @property
    def description(self) -> str:
        """What happened. In every release, the last line of `detail` is the command, and the lines before it this."""
        return self.detail.rpartition("\n")[0] or self.detail


class Escalation(Notice):
    id: str
    """Its kind, and what it is about. Each id is committed once."""
    committed_at: AwareDatetime
    """When it was committed."""
    acked_at: AwareDatetime | None = None
    """When a person acknowledged or abandoned it."""
    abandoned: bool = False
    """Whether a person said to stop waiting for what it names."""
    overtaken_at: AwareDatetime | None = None
    """When what it reports stopped being true."""

    @property
    def kind(self) -> EscalationKind | None:
        return kind_of(self.id)

    @property
    def about(self) -> str:
        """The part of its id after the kind."""
        return self.id.partition(":")[2]

    @property
    def open(self) -> bool:
        """Whether it still needs a person's attention."""
        return self.acked_at is None and self.overtaken_at is None

    @property
    def shortened(self) -> bool:
        """Whether it is over, and has given up its detail and its notice's times to make room in status."""
        return self.overtaken_at is not None and not self.detail

    @property
    def in_force(self) -> bool:
        """Whether what it reports is still true and still waited for. An ack does not change that."""
        return not self.abandoned and self.overtaken_at is None
