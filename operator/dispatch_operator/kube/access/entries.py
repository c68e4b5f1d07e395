"""The entries of a kubeconfig. Unknown fields are ignored, as kubectl ignores them."""

import base64
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.proxies import checked_proxy


def _beside_its_file(path: str, info: ValidationInfo) -> str:
    return os.path.normpath(Path(info.context or "", path))


def _program(command: str, info: ValidationInfo) -> str:
    return _beside_its_file(command, info) if os.sep in command else command


def _decoded(text: object) -> bytes:
    try:
        return base64.b64decode("".join(str(text).split()), validate=True)
    except ValueError:
        raise ValueError("is not base64; encode the whole PEM file") from None


def _one_line(text: str) -> str:
    if not text.strip().isprintable():
        raise ValueError("must be one line of text")
    return text.strip()


_File = Annotated[str, AfterValidator(_beside_its_file)]
_Data = Annotated[bytes, BeforeValidator(_decoded)]
_Header = Annotated[str, AfterValidator(_one_line)]


def read(path: str, field: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise AccessError(f"the kubeconfig's {field} cannot be read ({path}: {error.strerror})") from None


class Entry(BaseModel):
    # Most commands of the plugin that work offline never read one.
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"), defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: object) -> object:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value not in (None, "")}
        return fields


class Context(Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Extension(Entry):
    name: str = ""
    extension: Any = None


class Cluster(Entry):
    server: str
    certificate_authority: _File = ""
    certificate_authority_data: _Data = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: Annotated[str, AfterValidator(checked_proxy)] = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    @property
    def url(self) -> str:
        # kubectl takes a bare host for plain HTTP, whatever else the entry says.
        return (self.server if "://" in self.server else f"http://{self.server}").rstrip("/")

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "https"

    def authority(self) -> bytes:
        if self.certificate_authority_data or not self.certificate_authority:
            return self.certificate_authority_data
        return read(self.certificate_authority, "certificate-authority")

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        try:
            url = urlsplit(self.url)
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and len(self.url.split()) == 1
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("server must be a URL such as https://HOST:6443")
        return self


class Variable(Entry):
    name: str
    value: str = ""


class Exec(Entry):
    command: Annotated[str, AfterValidator(_program)]
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = Field(alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class AuthProvider(Entry):
    name: str
    config: dict[str, str | None] = {}


class User(Entry):
    token: _Header = Field("", repr=False)
    token_file: _File = Field("", alias="tokenFile")
    username: str = ""
    password: str = Field("", repr=False)
    client_certificate: _File = ""
    client_certificate_data: _Data = b""
    client_key: _File = ""
    client_key_data: _Data = Field(b"", repr=False)
    exec: Exec | None = None
    auth_provider: AuthProvider | None = Field(None, repr=False)
    as_user: _Header = Field("", alias="as")
    as_uid: _Header = ""
    as_groups: tuple[_Header, ...] = ()
    as_user_extra: dict[str, tuple[_Header, ...]] = {}

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need a user to act as; add `as`")
        if self.has_certificate and not (self.client_key or self.client_key_data):
            raise ValueError("a client certificate needs its key; add client-key or client-key-data")
        return self
