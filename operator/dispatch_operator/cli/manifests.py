"""Reads the files that `-f` names, with standard input, warnings and exit codes as the plugin has them."""

import sys
from collections.abc import Iterator, Sequence

from dispatch_operator.cli.terminal import EXIT_BAD_INPUT, CommandError, print_warning
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClusterError
from dispatch_operator.client.manifests import files
from dispatch_operator.client.manifests.drafts import Draft, PlanInputs, in_cluster, jobs_and_batches, of_kinds
from dispatch_operator.client.manifests.files import File, Manifest
from dispatch_operator.core.plan.limits import Limits


def read_files(sources: Sequence[str], *, recursive: bool) -> Iterator[File]:
    return files.read_files(sources, print_warning, recursive=recursive, stdin=sys.stdin.buffer if sys.stdin else None)


def read_manifests(sources: Sequence[str], *, recursive: bool) -> list[Manifest]:
    return [found for file in read_files(sources, recursive=recursive) for found in file.manifests()]


def read_drafts(
    manifests: Sequence[Manifest], connection: Connection, limits: Limits, *, offline: bool
) -> tuple[list[Draft], PlanInputs]:
    drafts = [Draft.from_manifest(manifest, connection, limits) for manifest in jobs_and_batches(manifests)]
    backends = of_kinds(manifests, "DispatchBackend")
    if offline:
        return drafts, PlanInputs.from_files(drafts, backends)
    if backends:
        print_warning("backends are read from the cluster; to use the DispatchBackends in the files, add --offline")
    try:
        return connection.run(lambda api: in_cluster(api, drafts, connection))
    except ClusterError as error:
        # For `plan` and `drill`, exit code 1 would mean that a job is refused.
        raise CommandError(str(error), EXIT_BAD_INPUT) from None
