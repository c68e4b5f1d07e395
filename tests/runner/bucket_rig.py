"""A real MinIO on loopback, and a job whose nodes share nothing else."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import urlopen

import obstore
import pytest

from dispatch_sandbox.s3 import minio_program
from harness.waiting import until
from runner.checkpoint_rig import HELPERS, Result, free_port


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as variables:
        yield variables


@contextmanager
def running_minio(folder):
    """Gives the variables that lead to its bucket `checkpoints`."""
    data, address, secret = folder / "data", f"127.0.0.1:{free_port()}", secrets.token_hex()
    (data / "checkpoints").mkdir(parents=True)
    env = {"MINIO_ROOT_USER": "tests", "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder)}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "PATH": os.environ["PATH"]}

    def answers():
        try:
            return urlopen(f"http://{address}/minio/health/cluster", timeout=5).status == 200
        except OSError:
            return False

    with subprocess.Popen([minio_program(), "server", "--quiet", f"--address={address}", data], env=env) as server:
        try:
            until(answers, "MinIO")
            yield {
                "AWS_ACCESS_KEY_ID": "tests",
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_REGION": "us-east-1",
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ALLOW_HTTP": "true",
            }
        finally:
            server.kill()


def client(env, url):
    """With everything given, so that obstore asks nobody else for credentials."""
    return obstore.store.from_url(
        url,
        access_key_id=env["AWS_ACCESS_KEY_ID"],
        secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region=env["AWS_REGION"],
        endpoint=env["AWS_ENDPOINT_URL"],
        client_options={"allow_http": True},
    )


@dataclass
class BucketJob:
    """Calls go through the shell helper, which hands them to the Python one."""

    scratch: Path
    env: dict[str, str]
    nodes: int = 2
    url: str = field(default_factory=lambda: f"s3://checkpoints/team/{secrets.token_hex(4)}")

    def own(self, epoch, node):
        return self.scratch / self.url.removeprefix("s3://") / f"disk-{epoch}-{node}" / "uid" / "exec" / f"a{epoch}"

    def start(self, epoch, node, *arguments, **env):
        ours = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "DISPATCH_ATTEMPT": f"a{epoch}",
            "DISPATCH_EPOCH": str(epoch),
            "DISPATCH_RANK": str(node),
            "DISPATCH_CHECKPOINT_DIR": str(self.own(epoch, node)),
            "DISPATCH_CHECKPOINT_URL": self.url,
            "DISPATCH_CHECKPOINT_PARTS": str(self.nodes),
            "DISPATCH_CHECKPOINT_KEEP": "1",
        }
        command, pipe = ["sh", HELPERS / "dispatch-checkpoint", *map(str, arguments)], subprocess.PIPE
        return subprocess.Popen(command, env=ours | self.env | env, stdout=pipe, stderr=pipe)

    def call(self, *arguments, **env):
        return finish(self.start(*arguments, **env))

    def write(self, epoch, node, step, name=""):
        file = self.own(epoch, node) / f"step-{step}" / (name or f"shard-{node}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{epoch}-{step}-{node}")
        return self.own(epoch, node) / f"step-{step}"

    def publish(self, epoch, node, step, *options):
        return self.call(epoch, node, "publish", step, self.write(epoch, node, step), *options)

    def save(self, epoch, step, *options):
        """On all nodes at once."""
        nodes = range(self.nodes)
        calls = [self.start(epoch, n, "publish", step, self.write(epoch, n, step), *options) for n in nodes]
        results = [finish(call) for call in calls]
        assert [result.code for result in results] == [0] * self.nodes, results
        return "".join(result.err for result in results)

    def resumed(self, epoch, node=0, *command):
        """What the files of the checkpoint hold."""
        folder = self.call(epoch, node, *(command or ["resume"])).path
        return folder and sorted(file.read_text() for file in folder.rglob("*") if file.is_file())

    @property
    def store(self):
        return client(self.env, self.url)

    def keys(self, prefix):
        return sorted(one["path"] for one in self.store.list(prefix).collect())

    def steps(self):
        return {"/".join(key.split("/")[1:3]) for key in self.keys("exec")}


def finish(process):
    out, err = map(os.fsdecode, process.communicate(timeout=120))
    return Result(process.returncode, out, err)
