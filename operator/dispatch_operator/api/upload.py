"""`spec.upload`: a packed folder that becomes the working directory of every rank."""

import re

from pydantic import Field, field_validator

from dispatch_operator.api.model import Input
from dispatch_operator.api.text import BucketUrl, ObjectName


class Upload(Input):
    sha256: str = Field(max_length=64)
    """The archive's SHA-256, in hex. No rank starts from other bytes."""
    config_map: ObjectName | None = None
    """The ConfigMap that holds the archive, a tar.gz file under the key upload.tar.gz."""
    url: BucketUrl | None = None
    """Instead of configMap: the archive in a bucket."""

    @field_validator("sha256")
    @classmethod
    def _is_a_hash(cls, text: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", text):
            raise ValueError(f"{text!r} must be 64 lower-case hex digits, as sha256sum prints them")
        return text
