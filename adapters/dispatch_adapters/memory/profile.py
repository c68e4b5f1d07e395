"""A profile whose every answer can be set, so that each branch of the planner can be reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.model import Input
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.vocabulary import Capability, Cause, Support


def _yes_or_no(answer: object) -> object:
    """YAML reads an unquoted Yes or No as a boolean."""
    return ("Yes" if answer else "No") if isinstance(answer, bool) else answer


SupportSetting = Annotated[Support, BeforeValidator(_yes_or_no)]


class Settings(Input):
    capabilities: dict[Capability, SupportSetting] = Field(default_factory=dict)
    """A capability that is left out is Yes."""
    support: list[SupportSetting] | None = None
    """The answer for each rule. Default: Yes for all."""
    offer: list[int] = Field(default_factory=list)
    """The rules that it offers to enforce."""
    weakened: str | None = None
    outside: bool = True
    endings: list[Cause] = Field(default_factory=list)
    """The causes with which each job's executions end, in turn, as soon as they are opened. Later ones stay queued."""


@dataclass(frozen=True)
class MemoryProfile:
    settings: Settings
    extensions = ()

    @property
    def outside(self) -> bool:
        return self.settings.outside

    def capabilities(self) -> Mapping[Capability, Support]:
        return {name: self.settings.capabilities.get(name, "Yes") for name in get_args(Capability)}

    def invalid(self, spec: JobSpec, resolved: Resolved) -> str | None:
        return None

    def unsupported(self, spec: JobSpec, resolved: Resolved) -> str | None:
        return None

    def notes(self, spec: JobSpec, resolved: Resolved) -> Sequence[str]:
        return ()

    def weakened(self, spec: JobSpec) -> str | None:
        return self.settings.weakened

    def support(self, rules: Sequence[Rule]) -> Sequence[Support]:
        return ["Yes" for _ in rules] if self.settings.support is None else self.settings.support

    def offer(self, spec: JobSpec) -> Sequence[int]:
        return self.settings.offer
