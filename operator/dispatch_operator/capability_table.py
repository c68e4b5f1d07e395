"""Writes the page of capabilities by backend, by asking every installed adapter."""

import sys
from pathlib import Path
from typing import get_args

from dispatch_operator.api.policy import Rule
from dispatch_operator.api.vocabulary import RERUNS, Capability
from dispatch_operator.backends import adapters

_NEEDED_BY: dict[Capability, str] = {
    "GatedSubmit": "`policy.unmatched: presume-absent`, the default",
    "AttemptInjection": "every job",
    "MultiNode": "`nodes` above 1",
    "Gpus": "`resources.gpus`",
    "Queue": "`queue`",
    "Priority": "`priority`",
    "TimeLimit": "`timeLimit`",
    "HangDetection": "`hangTimeout`",
    "Checkpoint": "`checkpoint`, on a volume or a path",
    "CheckpointUrl": "`checkpoint.url`",
    "CheckpointFramework": "`checkpoint.framework`",
    "Entrypoint": "`args` without `command`",
    "Upload": "`upload`",
    "AvoidNodes": "`avoidNodes` in a rule",
    "Report": "`report`, and so every batch",
    "Array": "`array`, and a batch's `asArray`",
    "Gang": "`gang`",
    "OutputRead": "`output.read`",
    "OutputFollow": "`output.follow`",
    "OutputRetained": "`output.retain`",
}

_PAGE = """\
# Capabilities by backend

<!-- Generated from the adapters by `make generate`. -->

{table}

A job that needs a capability which is No or Unknown is refused as Unsupported. The exceptions are the three for
output, where Unknown is only listed in `status.plan.unverified`, and an Unknown action, which a job can accept with
`policy.acceptUnverified`.

The table is for each adapter's default settings, on a cluster that has everything installed. Without Kueue, `Queue`
is No on `pods` and `kubeflow`. `kubectl dispatch plan` answers for your cluster, and a DispatchBackend shows its own
table in `status.capabilities`. `memory` runs nothing, and is there for tests.

[Kubeflow](kubeflow.md#what-was-tested) lists the upstream versions that were run, and those that were not.
"""


def page() -> str:
    profiles = {name: one.profile(one.settings.model_construct(), None) for name, one in sorted(adapters().items())}
    rows = [["Capability", "Needed by", *(f"`{name}`" for name in profiles)], ["---"] * (len(profiles) + 2)]
    for capability in get_args(Capability):
        answers = (profile.capabilities().get(capability, "Unknown") for profile in profiles.values())
        rows.append([capability, _NEEDED_BY[capability], *answers])
    for action in RERUNS:
        rule = Rule(causes=["preempted"], action=action, budget=1)
        rows.append([action, "a rule with this action", *(profile.support([rule])[0] for profile in profiles.values())])
    return _PAGE.format(table="\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page())
