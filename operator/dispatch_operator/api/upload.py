"""`spec.upload`: a packed folder that becomes the working directory of every rank."""

from pydantic import Field

from dispatch_operator.api.model import Input
from dispatch_operator.api.text import BucketUrl, ObjectName


class Upload(Input):
    sha256: str = Field(min_length=64, max_length=64)
    """The archive's SHA-256, in hex. No rank starts from other bytes."""
    config_map: ObjectName | None = None
    """The ConfigMap that holds the archive."""
    url: BucketUrl | None = None
    """Instead of configMap: the archive in a bucket."""
