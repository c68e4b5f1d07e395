"""What only a job's decision asks for."""

from dataclasses import dataclass

from dispatch_operator.core.port import Object, Request


@dataclass(frozen=True)
class Create:
    request: Request


@dataclass(frozen=True)
class Open:
    target: Object


@dataclass(frozen=True)
class Lift:
    target: Object


@dataclass(frozen=True)
class Stop:
    target: Object


@dataclass(frozen=True)
class Release:
    target: Object


@dataclass(frozen=True)
class Delete:
    target: Object


@dataclass(frozen=True)
class Protect:
    """Puts our finalizer on the job, or takes it off."""

    wanted: bool


JobEffect = Create | Open | Lift | Stop | Release | Delete | Protect
