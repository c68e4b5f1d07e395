"""Jobs that give only `args`, on an image that has an ENTRYPOINT."""

import json

import pytest
import yaml

from harness.image import with_entrypoint
from harness.text import AWKWARD
from harness.upstream import PARENTS, log_of, on

pytest_plugins = ["harness.upstream"]

PRINT_ARGUMENTS = ["python3", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
CMD = ["from", "the image"]


@pytest.fixture(scope="module")
def image():
    with with_entrypoint(PRINT_ARGUMENTS, CMD) as name:
        yield name


def arguments_of(job):
    job.ends("none")
    return json.loads(log_of(job))


@pytest.mark.parametrize("kind", ["pods", *PARENTS])
def test_args_reach_the_entrypoint_or_the_command_byte_for_byte(request, kind, image):
    space = request.getfixturevalue("space" if kind == "pods" else "served")
    cases = [(None, []), (None, AWKWARD), ([*PRINT_ARGUMENTS, "first"], AWKWARD)]

    jobs = [space.run(command, args=args, image=image, **on(kind)) for command, args in cases]

    assert [arguments_of(job) for job in jobs] == [CMD, AWKWARD, ["first", *AWKWARD]]


def test_empty_args_survive_convert_apply_and_rerun_and_are_frozen(kube, space, image):
    pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]}
    source = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "as-it-is"}}
    source["spec"] = {"template": {"spec": pod}}

    converted = kube.kubectl("dispatch", "convert", "-f", "-", stdin=json.dumps(source)).stdout
    job = space.apply(yaml.safe_load(converted), "--server-side")
    assert arguments_of(job) == CMD
    assert "spec.args cannot change" in kube.request("PATCH", job.path, {"spec": {"args": None}}).text

    again = kube.kubectl("dispatch", "rerun", "-n", space.name, job.name).stdout
    assert arguments_of(space.apply(yaml.safe_load(again))) == CMD
