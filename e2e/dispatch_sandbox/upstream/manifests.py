"""Renders a module's own manifests, and changes only what the sandbox needs changed."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml

from dispatch_sandbox import programs
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import run
from dispatch_sandbox.upstream.controllers import KUEUE, TRAINER, Controller, source

Document = dict[str, Any]

KUEUE_LABEL = "sandbox.dispatch-operator.dev/kueue"
"""Kueue manages the namespaces where this is "true". Pods elsewhere do not wait for its webhook."""
KUEUE_NAMESPACES = {"matchLabels": {KUEUE_LABEL: "true"}}
CONFIGURATION = "controller_manager_config.yaml"


def for_sandbox(controller: Controller, cluster: Cluster, node: str, program: str) -> list[Document]:
    """The controller's objects, with its Deployment last. It runs `program`, which is a path on `node`."""
    documents = [document for document in _rendered(controller, cluster) if _is_needed(document)]
    for document in documents:
        if document["kind"] == "Deployment":
            _run_from_node(document["spec"]["template"]["spec"], controller, node, program)
        elif document["kind"] == "ConfigMap" and CONFIGURATION in document["data"]:
            document["data"][CONFIGURATION] = _configured(document["data"][CONFIGURATION], controller)
        elif controller is KUEUE:
            for webhook in document.get("webhooks", ()):
                if "namespaceSelector" in webhook:
                    webhook["namespaceSelector"] = KUEUE_NAMESPACES
    return sorted(documents, key=lambda document: document["kind"] == "Deployment")


def _rendered(controller: Controller, cluster: Cluster) -> list[Document]:
    def render(folder: Path) -> None:
        top, _, kustomization = controller.kustomization.partition("/")
        with tempfile.TemporaryDirectory() as temporary:
            copy = Path(shutil.copytree(source(controller) / top, Path(temporary, top)))
            run("chmod", "-R", "u+w", copy)
            if controller is TRAINER:
                # It would download JobSet's release, which we install from its module.
                (copy / "third-party" / "jobset" / "kustomization.yaml").write_text("resources: []\n")
            text = cluster.kubectl("kustomize", str(copy / kustomization))
        documents = yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        (folder / "objects.json").write_text(json.dumps(list(documents)))

    folder = programs.cached(f"{controller.name}-manifests", controller.checksum + controller.kustomization, render)
    documents: list[Document] = json.loads((folder / "objects.json").read_text())
    return documents


def _is_needed(document: Document) -> bool:
    """Leaves out what the controllers' `args` turn off: Kueue's visibility API, and kinds such as TFJob."""
    if document["kind"] == "CustomResourceDefinition" and document["spec"]["group"] == "kubeflow.org":
        return bool(document["spec"]["names"]["kind"] == "PyTorchJob")
    return bool(document["kind"] != "APIService")


def _run_from_node(pod: Document, controller: Controller, node: str, program: str) -> None:
    """Mounts the program into busybox, so that there is no image to build or to unpack."""
    (container,) = pod["containers"]
    pod |= {"nodeName": node, "tolerations": [{"operator": "Exists"}]}
    pod["volumes"].append({"name": "program", "hostPath": {"path": program, "type": "File"}})
    pod.setdefault("securityContext", {})["runAsUser"] = 65532
    container |= {"image": "busybox", "imagePullPolicy": "IfNotPresent", "command": ["/manager"]}
    container["args"] = [*container.get("args", ()), *controller.args]
    container["volumeMounts"].append({"name": "program", "mountPath": "/manager", "readOnly": True})
    # It takes none of the node's small capacity, is ready sooner, and is not given up on when the machine is busy.
    container.pop("resources", None)
    del container["livenessProbe"]
    container["readinessProbe"] |= {"initialDelaySeconds": 0, "periodSeconds": 2, "timeoutSeconds": 30}


def _configured(text: str, controller: Controller) -> str:
    configuration = yaml.safe_load(text)
    # There is one replica, and a leader would exit whenever the API server restarts or its node is cut off.
    configuration["leaderElection"]["leaderElect"] = False
    if controller is KUEUE:
        configuration["integrations"]["frameworks"].append("kubeflow.org/pytorchjob")
        configuration["managedJobsNamespaceSelector"] = KUEUE_NAMESPACES
    return yaml.safe_dump(configuration)
