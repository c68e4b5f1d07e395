"""Commands that the plugin suggests. They repeat its connection flags, so that they reach the same cluster."""

import shlex

from dispatch_operator.api.after import shown
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.notices import OpenNotice
from dispatch_operator.core.port import JobRef


def command_for(connection: Connection, verb: str, ref: JobRef, *more: str) -> str:
    name = shown(ref.kind, ref.name)
    given = {"-n": ref.namespace, "--context": connection.context, "--kubeconfig": connection.kubeconfig}
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    return shlex.join(["kubectl", "dispatch", verb, name, *more, *flags])


def answer_command(notice: OpenNotice, connection: Connection) -> str:
    return command_for(connection, notice.action, notice.subject, *filter(None, [notice.target]))
