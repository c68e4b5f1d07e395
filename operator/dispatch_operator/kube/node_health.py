"""The administrator's table of the marks that health agents put on a node that is ill.

Notices of maintenance, of a spot node's end and of scaling down are left out: they say nothing about its health.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dispatch_operator.api.text import printable
from dispatch_operator.kube.resources import Document

DEFAULT_MARKS = (
    # node-problem-detector
    "condition:KernelDeadlock=True",
    "condition:ReadonlyFilesystem=True",
    "condition:XfsShutdown=True",
    "condition:CperHardwareErrorFatal=True",
    "condition:DiskBadBlock=True",
    "condition:ContainerRuntimeUnhealthy=True",
    "condition:KubeletUnhealthy=True",
    # The node monitoring agent of EKS
    "condition:AcceleratedHardwareReady=False",
    "condition:KernelReady=False",
    "condition:StorageReady=False",
    "condition:NetworkingReady=False",
    "condition:ContainerRuntimeReady=False",
    # NVSentinel
    "condition:GpuMemWatch=True",
    "condition:GpuNvlinkWatch=True",
    "condition:GpuPcieWatch=True",
    "condition:GpuThermalWatch=True",
    "condition:GpuDriverWatch=True",
    "condition:SysLogsXIDError=True",
    "condition:SysLogsSXIDError=True",
    "condition:SysLogsGPUFallenOff=True",
    "taint:nvidia.com/gpu-xid-error",
    # Autopilot
    "label:autopilot.ibm.com/gpuhealth=ERR",
    "label:autopilot.ibm.com/gpuhealth=EVICT",
    # LBNL Node Health Check, Slurm's own checks, and the names of GPU faults
    "slurm:NHC",
    "slurm:Low RealMemory",
    "slurm:count reported lower than configured",
    "slurm:Xid",
    "slurm:ECC",
    "slurm:off the bus",
)
MAX_MARKS = 200
MAX_WORDS = 300

_KEY = r"(?:[a-z0-9][-.a-z0-9]{0,252}/)?[A-Za-z0-9][-.\w]{0,62}"
_FORMS = {
    "condition": (rf"({_KEY})=(True|False|Unknown)", "condition:TYPE=STATUS, where STATUS is True, False or Unknown"),
    "taint": (rf"({_KEY})(?:=([-.\w]{{0,63}}))?", "taint:KEY or taint:KEY=VALUE, with no effect"),
    "label": (rf"({_KEY})(?:=([-.\w]{{0,63}}))?", "label:KEY or label:KEY=VALUE"),
    "slurm": (r"(\S.{0,99})()", "slurm:WORDS, with up to 100 characters of the reason for which a node is drained"),
}


@dataclass(frozen=True)
class NodeHealth:
    marks: frozenset[tuple[str, str, str | None]]
    """The kind, key and value of each. None stands for any value."""

    @classmethod
    def parse(cls, entries: Sequence[str], *, defaults: bool = True) -> "NodeHealth":
        """Raises ValueError for an entry that is wrong."""
        if len(entries) > MAX_MARKS:
            raise ValueError(f"there are {len(entries)} marks; give at most {MAX_MARKS}")
        return cls(frozenset(map(_parse, (*entries, *(DEFAULT_MARKS if defaults else ())))))

    def of_node(self, node: Document) -> str | None:
        """What the marks on a Kubernetes node say, if it has any."""
        return printable("; ".join(self._on(node)), MAX_WORDS) or None

    def is_ill_in_slurm(self, reason: str) -> bool:
        """Whole words count, in either case."""
        words = (key for kind, key, _ in self.marks if kind == "slurm")
        return any(re.search(rf"(?<![a-z]){re.escape(each)}(?![a-z])", reason, re.IGNORECASE) for each in words)

    def _on(self, node: Document) -> Iterator[str]:
        for condition in node.get("status", {}).get("conditions", ()):
            if self._has("condition", condition["type"], condition["status"]):
                said = filter(None, (condition.get("reason"), " ".join(condition.get("message", "").split())))
                yield ": ".join([f"condition {condition['type']} is {condition['status']}", *said])
        for taint in node.get("spec", {}).get("taints", ()):
            if self._has("taint", taint["key"], taint.get("value", "")):
                yield f"taint {taint['key']}={taint.get('value', '')}".removesuffix("=")
        for key, value in node["metadata"].get("labels", {}).items():
            if self._has("label", key, value):
                yield f"label {key}={value}".removesuffix("=")

    def _has(self, kind: str, key: str, value: str) -> bool:
        return (kind, key, value) in self.marks or (kind, key, None) in self.marks


def _parse(entry: str) -> tuple[str, str, str | None]:
    kind, _, rest = entry.partition(":")
    if kind not in _FORMS:
        raise ValueError(f"{entry[:120]!r} must start with condition:, taint:, label: or slurm:")
    pattern, form = _FORMS[kind]
    if not (match := re.fullmatch(pattern, rest, re.ASCII)):
        raise ValueError(f"{entry[:120]!r} cannot be read; write it as {form}")
    if entry == "condition:Ready=True":
        raise ValueError(f"{entry!r} is true of every healthy node; give the status that is bad")
    return kind, match[1], match[2]


DEFAULT_NODE_HEALTH = NodeHealth.parse(())
