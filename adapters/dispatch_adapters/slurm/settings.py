"""`DispatchBackend.spec.settings`. They are copied into every job's status, so the SSH key stays in a Secret."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from dispatch_adapters.slurm.sbatch.options import reserved
from dispatch_operator.api.model import Input
from dispatch_operator.api.text import ObjectName, Path, Word
from dispatch_operator.api.units import Limit, span


class SecretRef(Input):
    namespace: ObjectName
    name: ObjectName


class SshLogin(Input):
    host: Word
    port: int = Field(22, ge=1, le=65535)
    user: Word
    secret: SecretRef
    """Holds ssh-privatekey and known_hosts."""


class SiteFeatures(Input):
    """What only the site's administrator knows. Whatever is left out is Unknown."""

    gpus: bool | None = None
    arrays: bool | None = None
    requeue: bool | None = None
    checkpoints: bool | None = None
    output_follow: bool | None = None
    output_retained: bool | None = None


class Settings(Input):
    ssh: SshLogin | None = None
    local: bool = False
    """Run Slurm's commands where the operator runs."""
    directory: Path
    """The folder for scripts, output and notes. The login node and all compute nodes must see it."""
    programs: Path | None = None
    """The folder of Slurm's commands, if they are not on PATH."""
    setup_shell: list[Word] = Field(default_factory=lambda: ["bash", "-l"], min_length=1, max_length=8)
    """Runs a job's setup. A login shell, because that is where `module` is defined."""
    poll_period: Limit = "15s"
    timeout: Limit = "60s"
    """How long one command may take."""
    extra_options: list[Word] = Field(default_factory=list, max_length=64)
    """More names that spec.slurm.options may use, such as those of the site's SPANK plugins."""
    site: SiteFeatures = SiteFeatures()

    @field_validator("directory")
    @classmethod
    def _no_pattern_characters(cls, path: str) -> str:
        if re.search(r"[%\\\n]", path):
            raise ValueError("holds %, \\ or a newline, which Slurm reads as a pattern; choose another folder")
        return path

    @field_validator("poll_period", "timeout")
    @classmethod
    def _at_least_a_second(cls, limit: str) -> str:
        if span(limit).total_seconds() < 1:
            raise ValueError("must be 1s or more")
        return limit

    @field_validator("extra_options")
    @classmethod
    def _not_reserved(cls, names: list[str]) -> list[str]:
        for name in names:
            if not re.fullmatch(r"[a-z][-\w]*", name):
                raise ValueError(f"{name} must be the name of a long option, without its dashes")
            if taken := reserved(name):
                raise ValueError(f"sbatch would read {name} as --{taken}, which jobs may not set; remove it")
        return names

    @model_validator(mode="after")
    def _ssh_or_local(self) -> Self:
        if self.local == (self.ssh is not None):
            raise ValueError("say how Slurm is reached, with exactly one of ssh and local: true")
        return self
