"""The pinned Go modules, and how each becomes a program in the cache."""

import json
import logging
import re
import shutil
import tempfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from dispatch_sandbox import programs
from dispatch_sandbox.commands import SandboxError, run

Project = Literal["kubeflow", "kueue"]
# What the modules' go.mod files ask for.
GO = (1, 26)
# The controllers are mostly idle, so a quick build matters more than inlining or debug data.
BUILD_FLAGS = ("-trimpath", "-gcflags=all=-l -dwarf=false", "-ldflags=-s -w")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Controller:
    name: str
    module: str
    version: str
    checksum: str  # as in a go.sum
    main: str  # the package, within the module
    kustomization: str
    args: tuple[str, ...] = ()


JOBSET = Controller(
    name="jobset",
    module="sigs.k8s.io/jobset",
    version="v0.12.0",
    checksum="h1:YYPuV0px8Ongq/RXmJg6V0w2UC67aiR+rCMD06vhQQQ=",
    main="",
    kustomization="config/default",
)
TRAINER = Controller(
    name="trainer",
    module="github.com/kubeflow/trainer/v2",
    version="v2.3.0",
    checksum="h1:Je+e7zvTLzB4qW09J1fB7pZrqvPtWuGng2NqdN5p5QU=",
    main="/cmd/trainer-controller-manager",
    kustomization="manifests/overlays/manager",
)
TRAINING_OPERATOR = Controller(
    name="training-operator",
    module="github.com/kubeflow/training-operator",
    version="v1.9.4",
    checksum="h1:MjYXzeaHGBmF47BlhCo6+Mb7ypHrVfO6vsys1ZHF56A=",
    main="/cmd/training-operator.v1",
    kustomization="manifests/overlays/standalone",
    args=("--enable-scheme=pytorchjob",),
)
KUEUE = Controller(
    name="kueue",
    module="sigs.k8s.io/kueue",
    version="v0.19.2",
    checksum="h1:mPNzr37u0nwI7ikST5QQl5gg6EgtYOAvC9ZbTgywdN8=",
    main="/cmd/kueue",
    kustomization="config/default",
    # The visibility API is an aggregated API server, which the sandbox's API server has no certificates for.
    args=("--feature-gates=VisibilityOnDemand=false",),
)
# In the order of installing: Trainer needs JobSet's CRD.
CONTROLLERS: dict[Project, tuple[Controller, ...]] = {
    "kubeflow": (JOBSET, TRAINER, TRAINING_OPERATOR),
    "kueue": (KUEUE,),
}


def download() -> None:
    """Fetches the modules, and Go if need be, without compiling."""
    for controller in chain(*CONTROLLERS.values()):
        source(controller)


def build() -> None:
    """Fills the cache, so that no later `install` has to compile."""
    for controller in chain(*CONTROLLERS.values()):
        program(controller)


def source(controller: Controller) -> Path:
    """The module's files, read-only, in Go's module cache."""
    pinned = f"{controller.module}@{controller.version}"
    module = json.loads(_go("mod", "download", "-json", pinned))
    if module["Sum"] != controller.checksum:
        raise SandboxError(f"{pinned} has the checksum {module['Sum']}, not {controller.checksum}; check GOPROXY")
    return Path(module["Dir"])


def program(controller: Controller) -> Path:
    """A static program for Linux, whatever this machine runs."""
    package = f"{controller.module}{controller.main}@{controller.version}"

    def compile_into(folder: Path) -> None:
        source(controller)
        log.info("Compiling %s, which takes minutes", package)
        # Go refuses GOBIN when it cross-compiles. So the program is taken from a GOPATH of its own.
        modules, path = _go("env", "GOMODCACHE").strip(), folder / "go"
        variables = (f"GOPATH={path}", f"GOMODCACHE={modules}", "GOBIN=", "GOOS=linux", "CGO_ENABLED=0", "GOGC=300")
        _go("install", *BUILD_FLAGS, package, variables=variables)
        (built,) = (file for file in (path / "bin").rglob("*") if file.is_file())
        built.rename(folder / "manager").chmod(0o755)
        shutil.rmtree(path)

    recipe = f"{package} {controller.checksum} {BUILD_FLAGS}"
    return programs.cached(controller.name, recipe, compile_into) / "manager"


def _go(*args: str, variables: tuple[str, ...] = ()) -> str:
    go = _go_on_path() or programs.from_conda_forge("go", f"go-nocgo={GO[0]}.{GO[1]}") / "bin" / "go"
    # In an empty folder, so that no go.mod or go.work of the user's applies.
    with tempfile.TemporaryDirectory() as folder:
        return run("env", "-u", "GOROOT", *variables, go, *args, cwd=Path(folder), timeout=3 * 3600)


def _go_on_path() -> str | None:
    go = shutil.which("go")
    version = re.search(r" go(\d+)\.(\d+)", run(go, "version", cwd=Path("/"))) if go else None
    return go if version and (int(version[1]), int(version[2])) >= GO else None
