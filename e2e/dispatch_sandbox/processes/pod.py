"""Runs one pod's containers as processes, stops them when it is told to, and reports their states."""

import asyncio
import logging
import shutil
import signal
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from dispatch_sandbox.folder import Folder
from dispatch_sandbox.processes import KEEPER, spec
from dispatch_sandbox.processes.api import Api, Document
from dispatch_sandbox.processes.logs import Log

# The kubelet's own limits.
MIN_GRACE_SECONDS = 2
MESSAGE_BYTES, LOG_MESSAGE_BYTES, LOG_MESSAGE_LINES = 4096, 2048, 80
# A kubelet sees an end up to a second late. In that time, whoever follows a deleted pod's log gets its last lines.
LAST_READ_SECONDS = 1

log = logging.getLogger(__name__)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Pod:
    def __init__(self, api: Api, folder: Folder, document: Document) -> None:
        metadata, status = document["metadata"], document["status"]
        self.document, self.name = document, (metadata["namespace"], metadata["name"])
        self._api, self._folder = api, folder
        self._path = "/api/v1/namespaces/{}/pods/{}".format(*self.name)
        self._home = folder.state / document["spec"]["nodeName"] / metadata["uid"]
        self.logs = {c["name"]: Log(self._home / f"{c['name']}.log") for c in spec.containers(document)}
        self._states: dict[str, Document] = {name: {"waiting": {"reason": "ContainerCreating"}} for name in self.logs}
        # After a reboot, the status has what an earlier agent saw.
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            self._states[container["name"]] = container["state"]
        self._start_time = status.get("startTime") or now()
        self._volumes: dict[str, Path] = {}
        self._keepers: list[asyncio.subprocess.Process] = []
        self._failure: Document = {}
        self._stopping = self._finished = False
        self._deleted, self._changed = asyncio.Event(), asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None

    def update(self, document: Document | None) -> None:
        """None says that the pod is gone from the API."""
        self.document = document or self.document
        if document is None or "deletionTimestamp" in document["metadata"]:
            self._deleted.set()
            self._stop()
            return
        if self._volumes:
            with suppress(OSError):  # The pod's own processes may have removed the folder.
                spec.write_downward_files(document, self._volumes)
        if seconds := document["spec"].get("activeDeadlineSeconds"):
            used = datetime.now(UTC) - datetime.fromisoformat(self._start_time)
            if self._deadline:
                self._deadline.cancel()
            self._deadline = asyncio.get_running_loop().call_later(seconds - used.total_seconds(), self._time_out)

    async def run(self) -> None:
        self.update(self.document)
        if self.document["status"].get("phase") not in ("Succeeded", "Failed"):
            reporting = asyncio.create_task(self._report())
            try:
                await self._run_containers()
            except Exception as error:  # One bad pod must not stop the node.
                log.exception("cannot run %s", self._path)
                self._reject(str(error))
                self._signal(signal.SIGHUP)
            self._finished = True
            self._changed.set()
            await reporting
        await self._deleted.wait()
        at_once = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.document["metadata"]["uid"]}}
        await self._api.call("DELETE", self._path, at_once)
        shutil.rmtree(self._home, ignore_errors=True)

    async def _run_containers(self) -> None:
        if fields := ", ".join(spec.unsupported(self.document)):
            self._reject(f"the sandbox's provider processes cannot honour {fields}; remove it, or use root or Docker")
            return
        self._volumes = await spec.make_volumes(self._api, self._folder, self.document, self._home)
        spec.write_downward_files(self.document, self._volumes)
        for container in self.document["spec"].get("initContainers", ()):
            await self._run_container(container)
            if not self._succeeded(container):
                return
        await asyncio.gather(*map(self._run_container, self.document["spec"]["containers"]))

    async def _run_container(self, container: Document) -> None:
        name, state = container["name"], self._states[container["name"]]
        if "terminated" in state:
            return
        if self.logs[name].path.exists():  # As containerd reports one that died in a reboot.
            self._end(name, "Unknown", 255, startedAt=state.get("running", {}).get("startedAt", self._start_time))
        elif self._stopping:
            self._end(name, "ContainerStatusUnknown", 137)
        else:
            await self._execute(name, container)

    async def _execute(self, name: str, container: Document) -> None:
        command = spec.command(self.document, container, self._volumes, self._home)
        try:
            keeper = await self._spawn(command)
        except (OSError, ValueError) as error:
            self._end(name, "StartError", 128, message=str(error))
            return
        self._states[name] = {"running": (running := {"startedAt": now()})}
        self._changed.set()
        assert keeper.stdout is not None
        await self.logs[name].record(keeper.stdout)
        if self._stopping:
            await asyncio.sleep(LAST_READ_SECONDS)
        # The keeper gives a signal as a shell would. A negative code is its own death.
        code = code if (code := await keeper.wait()) >= 0 else 128 - code
        message = b""
        with suppress(OSError):
            message = command.message_file.read_bytes()[-MESSAGE_BYTES:]
        if code and not message and container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            message = (await anext(self.logs[name].read({"tailLines": str(LOG_MESSAGE_LINES)})))[-LOG_MESSAGE_BYTES:]
        self._end(name, "Error" if code else "Completed", code, message=message.decode(errors="replace"), **running)

    async def _spawn(self, command: spec.Command) -> asyncio.subprocess.Process:
        program = command.words[0]
        if not shutil.which(Path(command.cwd, program) if "/" in program else program, path=command.env["PATH"]):
            raise OSError(f"{program}: executable file not found on this machine, and the image is ignored")
        keeper = await asyncio.create_subprocess_exec(
            *(*KEEPER, str(self._folder.state), *command.words),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=command.cwd,
            env=command.env,
        )
        self._keepers.append(keeper)
        assert keeper.stdin is not None
        if not self._stopping:
            keeper.stdin.write(b"go\n")
        keeper.stdin.close()
        return keeper

    def _end(self, name: str, reason: str, code: int, **more: str) -> None:
        self._states[name] = {"terminated": {"reason": reason, "exitCode": code, "finishedAt": now(), **more}}
        # The end of the last container is reported together with the pod's.
        if not all("terminated" in state for state in self._states.values()):
            self._changed.set()

    def _succeeded(self, container: Document) -> bool:
        return bool(self._states[container["name"]].get("terminated", {}).get("exitCode") == 0)

    def _reject(self, why: str) -> None:
        self._failure = {"reason": "CannotRun", "message": f"Pod was rejected: {why}"}

    def _time_out(self) -> None:
        if not (self._finished or self._stopping):
            message = "Pod was active on the node longer than the specified deadline"
            self._failure = {"reason": "DeadlineExceeded", "message": message}
            self._stop()

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._signal(signal.SIGTERM)
        # A second deletion may shorten the grace period.
        usual = self.document["spec"]["terminationGracePeriodSeconds"]
        grace = max(self.document["metadata"].get("deletionGracePeriodSeconds", usual), MIN_GRACE_SECONDS)
        asyncio.get_running_loop().call_later(grace, self._signal, signal.SIGHUP)

    def _signal(self, number: signal.Signals) -> None:
        for keeper in self._keepers:
            with suppress(ProcessLookupError):
                keeper.send_signal(number)

    async def _report(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            last = self._finished
            # With the UID, the write cannot land on a later pod of the same name.
            patch = {"metadata": {"uid": self.document["metadata"]["uid"]}, "status": self._status()}
            await self._api.call("PATCH", f"{self._path}/status", patch)
            if last:
                return

    def _status(self) -> Document:
        init, main = self.document["spec"].get("initContainers", ()), self.document["spec"]["containers"]
        running = all("running" in self._states[container["name"]] for container in main)
        phase = "Pending" if any("waiting" in self._states[container["name"]] for container in main) else "Running"
        if self._finished:
            phase = "Succeeded" if all(map(self._succeeded, main)) and not self._failure else "Failed"
        conditions = {
            "PodReadyToStartContainers": not (self._finished and (self._stopping or self._failure)),
            "Initialized": all(map(self._succeeded, init)),
            "ContainersReady": running,
            "Ready": running,
        }
        return (self._failure if self._finished else {}) | {
            "phase": phase,
            "observedGeneration": self.document["metadata"]["generation"],
            "startTime": self._start_time,
            "conditions": [{"type": name, "status": str(holds)} for name, holds in conditions.items()],
            "initContainerStatuses": list(map(self._container_status, init)),
            "containerStatuses": list(map(self._container_status, main)),
        }

    def _container_status(self, container: Document) -> Document:
        state = self._states[container["name"]]
        known = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        return known | {"state": state, "ready": "running" in state, "started": "running" in state}
