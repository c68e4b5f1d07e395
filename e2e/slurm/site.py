"""The sandbox's Slurm, as its administrator sees it, and DispatchBackends that lead to it."""

import json
import subprocess

import yaml

from dispatch_operator.api.names import API_VERSION
from harness.jobs import unique
from harness.waiting import until

BACKENDS = f"/apis/{API_VERSION}/dispatchbackends"


class Site:
    def __init__(self, kube):
        self.kube, self.sandbox = kube, kube.sandbox
        self.sandbox.add_slurm()
        self.settings = kube.get(f"{BACKENDS}/slurm")["spec"]["settings"]
        self.made = []

    def local_settings(self, directory):
        settings = {key: value for key, value in self.settings.items() if key != "ssh"}
        return settings | {"local": True, "directory": str(directory), "programs": str(self.sandbox.slurm_programs)}

    def run(self, program, *arguments):
        done = subprocess.run([self.sandbox.slurm_programs / program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def column(self, slurm_id, name):
        rows = self.run("squeue", "--noheader", "--array", "--states=all", f"--Format=JobArrayID:0|,{name}:0")
        return dict(row.split("|", 1) for row in rows.splitlines()).get(slurm_id)

    def forgets(self, slurm_id):
        until(lambda: self.column(slurm_id, "State") is None, f"Slurm to forget job {slurm_id}")

    def backend(self, space, **settings):
        name = unique("slurm")
        spec = {"adapter": "slurm", "namespaces": [space.name], "settings": self.settings | settings}
        body = {"apiVersion": API_VERSION, "kind": "DispatchBackend", "metadata": {"name": name}, "spec": spec}
        self.kube.call("POST", BACKENDS, body)
        self.made.append(name)
        return Target(space, name)

    def stand_ins(self, space, **scripts):
        """A folder for the setting `programs`, as the login node sees it. In a script, $HERE is that folder."""
        folder = space.shared / unique("programs")
        folder.mkdir()
        folder.chmod(0o777)
        seen = f"/mnt/shared/{space.name}/{folder.name}"
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\nHERE={seen}\n{script}\n")
            (folder / name).chmod(0o755)
        return folder, seen

    def clear(self):
        for name in self.made:
            self.kube.request("DELETE", f"{BACKENDS}/{name}")


class Target:
    """One namespace's way to one backend. Its jobs start in the namespace's shared folder."""

    def __init__(self, space, name):
        self.space, self.name = space, name
        self.folder = f"/mnt/shared/{space.name}"
        space.shared.chmod(0o777)

    def run(self, script, *, rules=(), name=None, **spec):
        noting = 'echo "$DISPATCH_EPOCH $DISPATCH_RANK $DISPATCH_ATTEMPT" >>"$DISPATCH_JOB.runs"'
        spec = {"backend": self.name, "command": ["sh", "-c", f"{noting}\n{script}"], "workingDir": self.folder} | spec
        spec["policy"] = spec.get("policy", {}) | {"rules": list(rules)}
        metadata = {"name": name or unique("job")}
        return self.space.create({"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": metadata, "spec": spec})

    def convert(self, script, *, rules=(), **spec):
        """Runs an sbatch script through `kubectl dispatch convert`. `rules` go before those that it writes."""
        path = self.space.shared / f"{unique('script')}.sbatch"
        path.write_text(script)
        manifest = yaml.safe_load(self.space.kube.kubectl("dispatch", "convert", "-f", str(path)).stdout)
        manifest["spec"] |= {"backend": self.name, "workingDir": self.folder} | spec
        if rules:
            manifest["spec"]["policy"]["rules"][:0] = rules
        return self.space.create(manifest)


def slurm_id(job):
    """That of the job's latest attempt, once it is chosen."""
    status = job.until(lambda status: status.get("executions"), "an execution")
    attempt = status["submissions"][-1]["attempts"][-1]
    assert attempt["state"] == "Chosen", json.dumps(status)
    return attempt["objects"][0]["name"]
