"""An entry of `after`: the name of a job or a batch, with its kind in front where the name alone is not enough."""

from typing import Annotated, Final

from pydantic import AfterValidator, Field

from dispatch_operator.api.names import SHORT_NAMES
from dispatch_operator.api.text import LONGEST_NAME, NAME_RULE, is_object_name
from dispatch_operator.api.vocabulary import Kind

JOB: Final = "DispatchJob"
BATCH: Final = "DispatchBatch"
KINDS: tuple[Kind, ...] = (JOB, BATCH)
"""In the order in which a bare name is looked up."""
NOUNS: dict[str, str] = {JOB: "job", BATCH: "batch"}

_BY_PREFIX = {SHORT_NAMES[kind]: kind for kind in KINDS}


def parse_entry(entry: str) -> tuple[Kind | None, str]:
    """The kind, which is None for a bare name, and the name."""
    prefix, slash, name = entry.partition("/")
    return (_BY_PREFIX[prefix], name) if slash and prefix in _BY_PREFIX else (None, entry)


def qualified(kind: str, name: str) -> str:
    return f"{SHORT_NAMES[kind]}/{name}"


def shown(kind: Kind, name: str) -> str:
    """A bare name means the job, so only a batch needs its prefix."""
    return qualified(kind, name) if kind == BATCH else name


def _entry(text: str) -> str:
    name = parse_entry(text)[1]
    if "/" in name:
        raise ValueError(f"{text[:80]!r} must be NAME, dj/NAME or dbatch/NAME, of a job or batch in this namespace")
    if not is_object_name(name):
        raise ValueError(f"{text[:80]!r} must be {NAME_RULE}")
    return text


Entry = Annotated[str, Field(max_length=len("dbatch/") + LONGEST_NAME), AfterValidator(_entry)]
