"""The `dispatch-operator` command."""

import asyncio
import gc
import getpass
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer
from pythonjsonlogger.json import JsonFormatter

from dispatch_operator.api.units import span
from dispatch_operator.controller.leadership import LeaseSettings
from dispatch_operator.controller.operator import Operator, Options
from dispatch_operator.core.plan.limits import Limits
from dispatch_operator.kube.access.kubeconfig import SERVICE_ACCOUNT
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.node_health import NodeHealth

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_OWN_NAMESPACE = SERVICE_ACCOUNT / "namespace"
_DEFAULT_LEASE = "15s"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@app.callback()
def main() -> None:
    """The operator for DispatchJobs and DispatchBatches."""


@app.command()
def run(
    namespace: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Serve only this namespace. May be repeated.")
    ] = None,
    delivery_secret: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="A Secret of apprise URLs, one a line, to send escalations to."),
    ] = None,
    lease_duration: Annotated[
        str | None, typer.Option(help="How long a dead leader is waited for.", show_default=_DEFAULT_LEASE)
    ] = None,
    lease_namespace: Annotated[
        str | None, typer.Option(help="Where the Lease is. Outside a cluster there is none without a --lease flag.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here.")
    ] = None,
    log_format: LogFormat = LogFormat.TEXT,
    request_timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for the API server.")] = 30,
    api_rate: Annotated[int, typer.Option(min=0, help="The most API requests in a second; 0 for no limit.")] = 500,
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Change a limit, as in totalPodSize=200Mi. May be repeated."),
    ] = None,
    unhealthy_node: Annotated[
        list[str] | None,
        typer.Option(metavar="MARK", help="A mark of an ill node, as in condition:GpuOk=False. May be repeated."),
    ] = None,
    default_unhealthy_nodes: Annotated[bool, typer.Option(help="Know the marks of the common health agents.")] = True,
) -> None:
    """Run until stopped, with KUBECONFIG or the in-cluster account."""
    namespaces = list(dict.fromkeys(namespace or ()))
    lease = _lease(lease_duration, lease_namespace, namespaces)
    with _reading("--unhealthy-node"):
        health = NodeHealth.parse(unhealthy_node or [], defaults=default_unhealthy_nodes)
    with _reading("--limit"):
        limits = Limits.parse(limit or [])
    options = Options(namespaces, _secret(delivery_secret), lease, _address(listen), limits, health)
    _start_logging(log_format)
    _name_the_user()
    # The caches hold millions of dicts and lists with no cycles. By default the collector would scan them constantly.
    gc.set_threshold(50_000)

    async def serve() -> None:
        async with Api(timeout=request_timeout, rate=api_rate) as api:
            await Operator(api, options).run()

    try:
        asyncio.run(serve())
    except (ApiError, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        raise typer.Exit(1) from None


@contextmanager
def _reading(flag: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _secret(text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    namespace, _, name = text.partition("/")
    if not (namespace and name):
        raise typer.BadParameter("write it as NAMESPACE/NAME", param_hint="--delivery-secret")
    return namespace, name


def _address(text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise typer.BadParameter("write it as HOST:PORT, or :PORT for every address", param_hint="--listen")
    return host.strip("[]"), int(port)


def _lease(duration: str | None, namespace: str | None, served: list[str]) -> LeaseSettings | None:
    own = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else None
    if not (duration or namespace or own):
        return None
    with _reading("--lease-duration"):
        seconds = span(duration or _DEFAULT_LEASE).total_seconds()
    if seconds < 1:
        raise typer.BadParameter("must be 1s or longer", param_hint="--lease-duration")
    return LeaseSettings(namespace or own or min(served, default="default"), seconds)


def _start_logging(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    if log_format is LogFormat.JSON:
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp=True))
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=[handler]
    )
    logging.captureWarnings(True)
    logging.getLogger("asyncssh").setLevel(logging.WARNING)
    # Whatever stops kopf is logged by its feed, in one line.
    logging.getLogger("kopf").setLevel(logging.CRITICAL)
    # apprise logs the URLs that it fails on, and they hold credentials.
    logging.getLogger("apprise").disabled = True


def _name_the_user() -> None:
    """kopf and asyncssh fail for a UID that is not in /etc/passwd, such as the one that OpenShift chooses."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = "dispatch-operator"
        os.environ.setdefault("HOME", "/")
