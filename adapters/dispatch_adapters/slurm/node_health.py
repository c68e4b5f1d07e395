"""Asks Slurm which nodes it has taken out of service for their health."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dispatch_adapters.slurm.queries import Listing
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.api.text import printable
from dispatch_operator.core.port import BackendError, Object
from dispatch_operator.kube.node_health import MAX_WORDS, NodeHealth

# It has a short limit of its own, since a recovery waits for it.
_SINFO = """\
unset $(env | sed -n -E 's/^(SINFO_[A-Z_0-9]*)=.*/\\1/p')
timeout -k 1 3 sinfo --all --Node --noheader --states=down,drain,fail '--format=%N|%T|%E'"""


class IllNodes:
    """The jobs that share a listing share one sinfo too."""

    def __init__(self, shell: Shell, table: NodeHealth) -> None:
        self._shell = shell
        self._table = table
        self._turn = asyncio.Lock()
        self._as_of: Listing | None = None
        self._marks: Mapping[str, str] = {}

    async def mark(self, objects: Sequence[Object], listed: Listing, *, fresh: bool) -> list[Object]:
        """Only a fresh search asks, since one comes before each loss is recorded. Others get the last answer."""
        if fresh and any(one.nodes and not (one.end and one.end.cause == "none") for one in objects):
            async with self._turn:
                if self._as_of is not listed:
                    self._marks, self._as_of = await self._ask(), listed
        marks = self._marks
        return [replace(one, unhealthy=tuple((n, marks[n]) for n in one.nodes if n in marks)) for one in objects]

    async def _ask(self) -> Mapping[str, str]:
        try:
            return parse(await self._shell.output("sinfo", _SINFO), self._table)
        except BackendError:
            return {}


def parse(text: str, table: NodeHealth) -> dict[str, str]:
    """A node is drained for maintenance too, so its reason decides. The state FAIL means ill health by itself."""
    return {
        node: printable(f"Slurm has it as {state}: {reason}", MAX_WORDS)
        for node, state, reason in re.findall(r"^([^|\s]+)\|([a-z_]+)[^|\n]*\|(.*)$", text, re.MULTILINE)
        if state in ("fail", "failing") or table.is_ill_in_slurm(reason)
    }
