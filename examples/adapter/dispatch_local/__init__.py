"""An adapter that runs each rank as a process on the operator's own machine, with no isolation."""

from pathlib import Path

from pydantic import Field

from dispatch_local.backend import LocalBackend
from dispatch_local.profile import LocalProfile
from dispatch_operator.api.model import Input
from dispatch_operator.backends import Adapter


class Settings(Input):
    spool_dir: str = Field(pattern="^/")


ADAPTER = Adapter(
    settings=Settings,
    profile=lambda settings, cluster: LocalProfile(),
    connect=lambda settings, cluster, wake: LocalBackend(Path(settings.spool_dir), wake),
)
