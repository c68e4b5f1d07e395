"""The `dispatch-operator` command."""

import asyncio
import logging
from typing import Annotated

import typer

from dispatch_operator.controller import operator
from dispatch_operator.kube.api import Api, ApiError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """The operator for DispatchJobs."""


@app.command()
def run(
    namespace: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Serve only this namespace. May be repeated.")
    ] = None,
    delivery_secret: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="A Secret of apprise URLs, one a line, to send escalations to."),
    ] = None,
    request_timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for the API server.")] = 30,
) -> None:
    """Run until stopped, with KUBECONFIG or the in-cluster account."""
    secret = None
    if delivery_secret is not None:
        secret_namespace, _, name = delivery_secret.partition("/")
        if not (secret_namespace and name):
            raise typer.BadParameter("write it as NAMESPACE/NAME", param_hint="--delivery-secret")
        secret = secret_namespace, name
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("kopf").setLevel(logging.WARNING)
    # apprise logs the URLs that it fails on, and they hold credentials.
    logging.getLogger("apprise").disabled = True

    async def serve() -> None:
        async with Api(timeout=request_timeout) as api:
            await operator.run(api, namespace or (), secret)

    try:
        asyncio.run(serve())
    except ApiError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
