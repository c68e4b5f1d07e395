"""Small sources of every kind, and a way to convert them and plan the result."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from cli import plugin
from dispatch_operator.api.names import API_VERSION

FOLDER = Path(__file__).parent
DOCUMENTS = ("job.yaml", "pytorchjob.yaml", "trainjob.yaml", "submission.json")
SCRIPT = "fold.sbatch"
SLURM = {
    "apiVersion": API_VERSION,
    "kind": "DispatchBackend",
    "metadata": {"name": "slurm"},
    "spec": {
        "adapter": "slurm",
        "namespaces": ["default"],
        "settings": {"local": True, "directory": "/jobs", "site": {"gpus": True}},
    },
}


@dataclass
class Converted:
    code: int
    text: str
    notes: str

    @property
    def manifest(self):
        """Only given once `plan` has taken it."""
        assert self.code == 0, self.notes
        planned = plugin.plan(f"{self.text}---\n{json.dumps(SLURM)}")
        assert planned.exit_code == 0, planned.output
        return yaml.safe_load(self.text)

    @property
    def spec(self):
        return self.manifest["spec"]


def sample(name):
    # Through JSON, so that no two parts are one object.
    return json.loads(json.dumps(yaml.safe_load((FOLDER / name).read_bytes())))


def convert(source, *flags):
    """`source` is a file, a document, or the content of a file."""
    file, content = (source, None) if isinstance(source, Path) else ("-", source)
    result = plugin.run(
        "convert", "-f", file, *flags, stdin=json.dumps(content) if isinstance(content, dict) else content
    )
    return Converted(result.exit_code, result.stdout, result.stderr)
