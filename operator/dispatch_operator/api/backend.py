"""`DispatchBackend`: a scheduler that an administrator offers to some namespaces."""

from typing import Any

from pydantic import Field

from dispatch_operator.api.job import Resources
from dispatch_operator.api.model import Input, Model
from dispatch_operator.api.policy import MAX_SIGNATURES, Signature
from dispatch_operator.api.status import Condition
from dispatch_operator.api.text import ObjectName, Word
from dispatch_operator.api.units import Limit
from dispatch_operator.api.vocabulary import Support

RESERVED_NAMES = ("pods", "kubeflow")


class Defaults(Input):
    resources: Resources = Resources()
    """Resources for jobs that do not set them, field by field."""
    queue: Word | None = None
    """The queue for jobs that name none."""
    time_limit: Limit | None = None
    """The time limit for jobs that set none."""


class BackendSpec(Input):
    adapter: Word
    """The name of an installed adapter."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The adapter's own settings. A job copies them into its status, so they must hold no secret."""
    defaults: Defaults = Defaults()
    """What jobs get for the fields that they leave out."""
    signatures: list[Signature] = Field(default_factory=list, max_length=MAX_SIGNATURES)
    """Error texts and the reasons that they give, for every job here. A job's own come first."""
    namespaces: list[ObjectName] = Field(default_factory=list, max_length=1024)
    """The namespaces whose jobs may use this backend. Empty means none."""


class BackendStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes."""
    capabilities: dict[str, Support] = Field(default_factory=dict)
    """What the backend can do."""
    conditions: list[Condition] = Field(default_factory=list)
    """Ready is true while the settings are valid and the scheduler answers."""
