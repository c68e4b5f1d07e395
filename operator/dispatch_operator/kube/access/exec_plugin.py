"""Runs a credential plugin, such as `aws eks get-token` or kubelogin."""

import base64
import json
import math
import os
import subprocess

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.credentials import Credentials, bearer
from dispatch_operator.kube.access.entries import Cluster, Entry, Exec


class _Status(Entry):
    token: str = ""
    certificate: str = Field("", alias="clientCertificateData")
    key: str = Field("", alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _Answer(BaseModel):
    api_version: str = Field(alias="apiVersion")
    status: _Status


def run(plugin: Exec, cluster: Cluster) -> Credentials:
    who = f"the credential plugin {plugin.command}"
    try:
        answer = _Answer.model_validate_json(_output(plugin, cluster, who))
    except ValidationError as error:
        # Without the output, which may hold a secret.
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its output"
        raise AccessError(f"{who} printed no ExecCredential ({where}: {first['msg']})") from None
    status = answer.status
    if answer.api_version != plugin.api_version:
        raise AccessError(f"{who} answers in {answer.api_version!r}; set exec.apiVersion in the kubeconfig to that")
    if bool(status.certificate) != bool(status.key) or not (status.token or status.key):
        raise AccessError(f"{who} must give a token, or both clientCertificateData and clientKeyData")
    expires = status.expires.timestamp() if status.expires else math.inf
    authorization = status.token and bearer(status.token, who)
    return Credentials(authorization, status.certificate.encode(), status.key.encode(), expires)


def _output(plugin: Exec, cluster: Cluster, who: str) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise AccessError(f"{who} has interactiveMode: Always, and standard input is not a terminal")
    spec = {"interactive": interactive} | ({"cluster": _described(cluster)} if plugin.provide_cluster_info else {})
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    added = {variable.name: variable.value for variable in plugin.env} | {"KUBERNETES_EXEC_INFO": json.dumps(request)}
    stdin = None if interactive else subprocess.DEVNULL
    try:
        # Its stderr is ours, since that is where it asks the user to log in.
        done = subprocess.run(
            [plugin.command, *plugin.args], env=os.environ | added, stdin=stdin, stdout=subprocess.PIPE
        )
    except FileNotFoundError:
        hint = "".join(
            each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in plugin.install_hint
        )
        raise AccessError(f"{who} is not installed, or not on PATH\n{hint}".strip()) from None
    except (OSError, ValueError) as error:
        raise AccessError(f"{who} cannot be run ({error})") from None
    if done.returncode:
        raise AccessError(f"{who} failed with exit code {done.returncode}")
    return done.stdout


def _described(cluster: Cluster) -> dict[str, object]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    own = (each.extension for each in cluster.extensions if each.name == "client.authentication.k8s.io/exec")
    return {name: value for name, value in fields.items() if value} | {"config": next(own, None)}
