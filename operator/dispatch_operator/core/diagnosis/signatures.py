"""The built-in reasons, and the error texts that give them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Role = Literal["own", "either-end", "victim"]
"""Whose fault an error is: that of the rank which printed it, of either end of a connection, or of another rank."""

NODE_UNHEALTHY = "node-unhealthy"
PEER_LOST = "peer-lost"
NODE_HINT = "A health agent has marked the node. Run on other nodes, and tell the cluster's administrator."
HINTS: Mapping[str, str] = {
    "gpu-out-of-memory": "Lower the batch size, use activation checkpointing or sharding, or ask for a larger GPU.",
    "gpu-fault": "The GPU or its driver failed. Run on other nodes, and tell the cluster's administrator.",
    "network": "A link between two nodes failed, at either end. Run again; NCCL_DEBUG=INFO shows the interface.",
    "rendezvous": "The ranks did not all meet. Check that each one started, and can reach rank 0's address and port.",
    "shared-memory": "/dev/shm is full. Give the job more of it, or use fewer DataLoader workers.",
    "disk-full": "A disk or a quota is full. Free some space, keep fewer checkpoints, or write to a larger volume.",
    "missing-module": "Install the module or library in the job's image or environment, or correct PYTHONPATH.",
    "corrupt-checkpoint": "A saved file is incomplete or damaged. Remove it, and resume from an earlier one.",
    PEER_LOST: "This rank only saw another one die or fall silent. Read the other ranks' output.",
    NODE_UNHEALTHY: NODE_HINT,
}
REASONS = tuple(HINTS)
OFTEN_CAUGHT = frozenset({"gpu-out-of-memory", "missing-module", "corrupt-checkpoint", "disk-full", "shared-memory"})
"""Jobs catch these errors and go on, so a mention of one proves less than a mention of the others."""

# The first text that an error holds decides, so the order matters. Case counts. " ... " joins parts that must all be
# there; all but the first may be in the place that raised the error. A row without a reason keeps the rows below
# it from giving a wrong one.
TABLE: tuple[tuple[str | None, Role, tuple[str, ...]], ...] = (
    ("gpu-fault", "own", (
        "uncorrectable ECC error encountered",
        "uncorrectable NVLink error detected",
        "CUDA_ERROR_ECC_UNCORRECTABLE",
        "CUDA_ERROR_NVLINK_UNCORRECTABLE",
        "cudaErrorECCUncorrectable",
        "hipErrorECCNotCorrectable",
        "fallen off the bus",
        "GPU is lost",
        "GPU requires reset",
        "Unable to determine the device handle for GPU",
        "CUDA-capable device(s) is/are busy or unavailable",
        "all CUDA-capable devices are busy or unavailable",
        "CUDA error: system not yet initialized",
        "Cuda failure ... system not yet initialized",
        "Error 802: system not yet initialized",
        "CUDA_ERROR_SYSTEM_NOT_READY",
    )),
    # These are usually the fault of the code, the image or the request. Another node would not help.
    (None, "own", (
        "device-side assert triggered",
        "an illegal memory access was encountered",
        "an illegal instruction was encountered",
        "unspecified launch failure",
        "misaligned address",
        "Invalid access of peer GPU memory",
        "Memory access fault by GPU",
        "HW Exception by GPU",
        "no kernel image is available",
        "CUDA driver version is insufficient",
        "no CUDA-capable device is detected",
        "DefaultCPUAllocator: ",
        "CUDA_ERROR_OUT_OF_MEMORY ... on host",
        "pickle data was truncated ... from_parent",
        "Ran out of input ... from_parent",
    )),
    ("gpu-out-of-memory", "own", (
        "CUDA out of memory",
        "HIP out of memory",
        "XPU out of memory",
        "CUDA error: out of memory",
        "HIP error: out of memory",
        "Cuda failure ... out of memory'",
        "[CUDA]: out of memory",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "cudaErrorMemoryAllocation",
        "hipErrorOutOfMemory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "GPUassert: out of memory",
        "Out of GPU memory trying to allocate",
        "cupy.cuda.memory.OutOfMemoryError",
        "RESOURCE_EXHAUSTED ... Out of memory while trying to allocate",
        "RESOURCE_EXHAUSTED: Failed to allocate request for",
        "OOM when allocating tensor ... device:GPU",
    )),
    ("shared-memory", "own", (
        "insufficient shared memory (shm)",
        "workers are out of shared memory",
        "DataLoader worker ... killed by signal: Bus error",
        "unable to allocate shared memory(shm)",
        "unable to write to file </torch_",
        "Error while creating shared memory segment",
        "No space left on device ... /dev/shm",
        "No space left on device ... </torch_",
        "No space left on device ... SemLock",
    )),
    ("disk-full", "own", (
        "No space left on device",
        "no space left on device",
        "Disk quota exceeded",
        "disk quota exceeded",
        "Not enough disk space",
        "database or disk is full",
        "PytorchStreamWriter failed ... file write failed",
        "inline_container.cc ... unexpected pos ",
    )),
    ("corrupt-checkpoint", "own", (
        "PytorchStreamReader failed ",
        "Error while deserializing header",
        "pickle data was truncated",
        "UnpicklingError: invalid load key",
        "unexpected EOF, expected ... The file might be corrupted",
        "Invalid magic number; corrupt file?",
        "EOFError: Ran out of input ... torch/serialization.py",
        "EOFError: Ran out of input ... pickle.load(",
        "EOFError ... torch/_weights_only_unpickler.py",
        "Invalid argument ... PyTorchFileReader",
        "DataLossError ... Checksum does not match",
        "open file (truncated file: eof",
    )),
    ("missing-module", "own", (
        "ModuleNotFoundError",
        "No module named ",
        "error while loading shared libraries",
        "ImportError ... cannot open shared object file",
        "there is no package called",
        "ArgumentError: Package  ... not found in current path",
        "java.lang.ClassNotFoundException",
        "Error: Cannot find module '",
    )),
    ("network", "either-end", (
        "NET/IB ... Got completion ",
        "NET/OFI Request ... completed with error",
        "socketPollConnect ... No route to host",
        "Transport retry count exceeded",
        "socketStartConnect ... No route to host",
        "socketStartConnect ... Network is unreachable",
        "socketStartConnect ... Connection timed out",
        "socketStartConnect ... Software caused connection abort",
    )),
    ("rendezvous", "own", ("The server socket has failed to listen on any local network address",)),
    ("rendezvous", "either-end", (
        "The client socket has timed out after",
        "The client socket has failed to connect to any network address",
        "DEADLINE_EXCEEDED ... CoordinationService/RegisterTask",
    )),
    ("rendezvous", "victim", (
        "waiting for clients",
        "RendezvousTimeoutError",
        "Barrier timed out. Id: [Init]",
        "Timed out initializing process group in store based barrier",
    )),
    # The rank that says this may be the one that is stuck.
    (None, "either-end", ("ProcessGroupNCCL's watchdog got stuck",)),
    (PEER_LOST, "victim", (
        "Watchdog caught collective operation timeout",
        "WorkNCCL( ... before timing out",
        "we are taking the entire process down",
        "NCCL communicator was aborted",
        "Received a dump signal due to a collective timeout",
        "remote process exited or there was a network error",
        "ncclRemoteError",
        "Connection closed by remote peer",
        "socketStartConnect ... Connection refused",
        "socketPollConnect ... Connection refused",
        "Call to recv from ... Connection reset by peer",
        "Socket recv failed while polling for opId",
        "Connection closed by peer ",
        "RuntimeError: Connection closed by peer",
        "Application timeout caused pair closure",
        "Read error [ ... ]:",
        "gloo/transport ... Read error ",
        "gloo/transport ... Connection reset by peer",
        "gloo/transport ... Broken pipe",
        "gloo/transport ... Socket closed",
        "Timed out waiting ... ms for recv operation",
        "Timed out waiting ... ms for send operation",
        "This is typically caused by a remote worker crashing",
        "Gloo connectFullMesh failed",
        "failed to pass monitoredBarrier",
        "Failed to recv, got 0 bytes",
        "failed to recv, got 0 bytes",
        "retrieving ncclUniqueId from",
        "Connection reset by peer ... DistNetworkError",
        "Broken pipe ... DistNetworkError",
        "Connection reset by peer ... c10d_rendezvous_backend.py",
        "Broken pipe ... c10d_rendezvous_backend.py",
        "DistStoreError: wait timeout",
        "DistStoreError: Socket Timeout",
        "RuntimeError: Socket Timeout ... torch/distributed/",
        "RuntimeError: Connection reset by peer ... torch/distributed/",
        "RuntimeError: Broken pipe ... torch/distributed/",
        "RendezvousClosedError",
        "JAX distributed service detected fatal errors",
        "tasks are unhealthy (stopped sending heartbeats)",
        "Barrier timed out. Id: ",
        "cluster check alive failed",
        "Horovod has been shut down",
    )),
    ("rendezvous", "either-end", ("RendezvousConnectionError",)),
)  # fmt: skip


@dataclass(frozen=True)
class Known:
    order: int
    parts: tuple[str, ...]
    reason: str | None
    role: Role


_KNOWN = tuple(
    Known(order, tuple(text.split(" ... ")), reason, role)
    for order, (reason, role, texts) in enumerate(TABLE)
    for text in texts
)


def recognise(error: str, place: str = "") -> Known | None:
    """`place` is the file and the statement that raised it."""
    for known in _KNOWN:
        if known.parts[0] in error and all(part in error or part in place for part in known.parts[1:]):
            return known
    return None
