"""Base classes, so that every model has camelCase keys and takes its descriptions from docstrings."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Model(BaseModel):
    """Written by the operator. It keeps the fields that it does not know, as a later release may have added them."""

    model_config = ConfigDict(
        extra="allow",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    def document(self) -> dict[str, Any]:
        """The model as the API server stores it."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Input(Model):
    """Written by people, so no value is coerced and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
