"""The closed sets of words that specs, records and adapters share."""

from typing import Literal

Cause = Literal[
    "none",
    "preempted",
    "node-lost",
    "out-of-memory",
    "time-limit",
    "non-zero-exit",
    "launch-failed",
    "no-capacity",
    "requeued",
    "unknown",
    "hung",
    "cancelled",
]
Action = Literal["resubmit", "restart", "requeue", "hold", "escalate"]
Rerun = Literal["resubmit", "restart", "requeue"]
Enforcer = Literal["backend", "supervisor", "nobody"]
Unmatched = Literal["presume-absent", "manual"]
AnswerAction = Literal["release", "abandon", "give-up", "ack"]
BatchAnswerAction = Literal["release", "abandon", "give-up", "ack", "resume", "retry-failed"]
Kind = Literal["DispatchJob", "DispatchBatch"]
Result = Literal["succeeded", "failed", "cancelled"]
RefusalClass = Literal["Invalid", "Unsupported", "Rejected"]
Support = Literal["Yes", "No", "Unknown"]
Capability = Literal[
    "GatedSubmit",
    "AttemptInjection",
    "MultiNode",
    "Gpus",
    "Queue",
    "Priority",
    "TimeLimit",
    "HangDetection",
    "Checkpoint",
    "AvoidNodes",
    "Report",
    "Array",
    "OutputRead",
    "OutputFollow",
    "OutputRetained",
    "Gang",
    "CheckpointUrl",
    "CheckpointFramework",
    "Entrypoint",
    "Upload",
]
Phase = Literal[
    "Refused",
    "Planned",
    "Waiting",
    "Submitting",
    "Queued",
    "Running",
    "Recovering",
    "Held",
    "Succeeded",
    "Failed",
    "Cancelled",
]

RERUNS: tuple[Rerun, ...] = ("resubmit", "restart", "requeue")
FINAL_PHASES: dict[Result, Phase] = {"succeeded": "Succeeded", "failed": "Failed", "cancelled": "Cancelled"}
