"""The requests that RBAC has forbidden the operators under test, read from the API server's audit log.

The operator outlasts most refusals, so a missing right seldom shows in what a test looks at.
"""

import json
from contextlib import contextmanager

_DECISION = b'"authorization.k8s.io/decision":"forbid"'
_watched = set()
_excused = []


def watch(namespace, account):
    """Gives the ServiceAccount's user name. Other processes may share the cluster, so only these are reported."""
    _watched.add(user := f"system:serviceaccount:{namespace}:{account}")
    return user


@contextmanager
def while_starting(sandbox):
    """An API server forbids everything until it has loaded the roles, so what it logs meanwhile is not reported."""
    start = sandbox.audit_log.stat().st_size
    yield
    _excused.append((sandbox.audit_log, range(start, sandbox.audit_log.stat().st_size)))


class Forbidden:
    def __init__(self, sandbox):
        self._log = sandbox.audit_log
        self._offset = self._log.stat().st_size

    def take(self):
        """Those since the last call."""
        with self._log.open("rb") as log:
            log.seek(self._offset)
            events = []
            for line in log:
                if line.endswith(b"\n"):
                    if _DECISION in line and not self._is_excused():
                        events.append(json.loads(line))
                    self._offset += len(line)
        return sorted({f"{e['verb']} {e['requestURI']}" for e in events if e["user"]["username"] in _watched})

    def _is_excused(self):
        return any(log == self._log and self._offset in offsets for log, offsets in _excused)

    def check(self):
        requests = self.take()
        assert not requests, "the chart's RBAC forbids the operator to:\n" + "\n".join(requests)
