"""What the Python client does before it reaches a cluster, and how it blocks."""

import _thread
import ast
import asyncio
import copy
import importlib
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from types import MappingProxyType

import pytest

import dispatch_operator
from dispatch_operator import BatchSpec, Client, Gang, InvalidArgumentError, Job, JobSpec, Resources, Row, Sweep
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.api.plan import Refusal
from dispatch_operator.client import blocking, errors
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests.sources import read_all, read_one
from dispatch_operator.client.subjects import StoredJob
from dispatch_operator.client.submission import completed
from dispatch_operator.client.waiting import raise_unless_well

SPEC = {"image": "busybox", "command": ["true"]}
MANIFEST = {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {"name": "train"}, "spec": SPEC}


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    """A file that does not exist yet, so that no test reaches the developer's own cluster."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return tmp_path / "kubeconfig"


def config(current):
    contexts = [{"name": n, "context": {"cluster": "c", "user": "u", "namespace": f"team-{n}"}} for n in "ab"]
    clusters = [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}]
    users = [{"name": "u", "user": {"token": "none"}}]
    return json.dumps({"current-context": current, "contexts": contexts, "clusters": clusters, "users": users})


def sent(source, name=None):
    return completed(read_one(source, name, pytest.fail), None).document


def stored_job(**status):
    return StoredJob({"metadata": {"name": "train", "namespace": "a", "uid": "u"}, "status": status})


def test_importing_the_package_imports_nothing_else():
    code = "import sys, dispatch_operator; print([m for m in sys.modules if m.startswith(('dispatch_', 'pydantic'))])"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['dispatch_operator']\n"


def test_each_name_is_at_run_time_what_a_type_checker_takes_it_for():
    tree = ast.parse(Path(dispatch_operator.__file__).read_text())
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and n.module.startswith("dispatch_")]
    typed = {a.name: getattr(importlib.import_module(n.module), a.name) for n in imports for a in n.names}

    assert {name: getattr(dispatch_operator, name) for name in dispatch_operator.__all__} == typed
    assert typed.keys() <= set(dir(dispatch_operator))
    assert not hasattr(dispatch_operator, "Clinet")


@pytest.mark.parametrize(
    ("source", "kind", "spec"),
    [
        (SPEC, "DispatchJob", SPEC),
        (MappingProxyType(MANIFEST), "DispatchJob", SPEC),
        (JobSpec(**SPEC, gang=Gang(), time_limit="1h"), "DispatchJob", SPEC | {"gang": {}, "timeLimit": "1h"}),
        (
            {"command": ("ls", Path("/data")), "resources": Resources(gpus=1)},
            "DispatchJob",
            {"command": ["ls", "/data"], "resources": {"gpus": 1}},
        ),
        (BatchSpec(sweep=Sweep(command=["a"], count=2)), "DispatchBatch", {"sweep": {"command": ["a"], "count": 2}}),
        ({"sweep": {"matrix": {"SEED": range(2)}}}, "DispatchBatch", {"sweep": {"matrix": {"SEED": [0, 1]}}}),
    ],
)
def test_a_model_or_a_dict_becomes_a_manifest(source, kind, spec):
    assert sent(source, "x") == {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def test_numpy_values_become_plain_ones():
    import numpy as np

    assert sent({"sweep": {"matrix": {"LR": np.array([0.5, 0.25])}}, "seed": np.int64(3)})["spec"] == {
        "sweep": {"matrix": {"LR": [0.5, 0.25]}},
        "seed": 3,
    }


def test_a_name_is_made_where_there_is_none_and_the_callers_dict_is_not_changed():
    manifest = MANIFEST | {"metadata": {"generateName": "t" * 200}}
    before = copy.deepcopy(manifest)

    first, second, bare = (sent(source)["metadata"]["name"] for source in (manifest, manifest, SPEC))

    assert first != second
    assert (len(first), first[:55], bare[:4]) == (63, "t" * 55, "job-")
    assert manifest == before


def test_a_job_that_was_read_from_a_cluster_can_be_submitted_again():
    metadata = {"name": "train", "uid": "u", "resourceVersion": "7"}

    assert sent(MANIFEST | {"metadata": metadata, "status": {"phase": "Failed"}}) == MANIFEST


def test_a_file_of_several_jobs_is_only_for_submit_all(tmp_path):
    text = "\ufeff" + "\r\n---\r\n".join([json.dumps(MANIFEST)] * 2)
    (file := tmp_path / "jobs.yaml").write_bytes(text.encode())

    assert [manifest.document for manifest in read_all(file, pytest.fail)] == [MANIFEST] * 2
    with pytest.raises(InvalidArgumentError, match="holds 2 jobs and batches; pass it to submit_all"):
        Client().submit(str(file))


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ([MANIFEST], {}, "not a list"),
        ("missing.yaml", {}, "missing.yaml: No such file"),
        ("kind: DispatchJob\nspec: {}", {}, "is not a file's path"),
        (SPEC | {"env": {"A": {1}}}, {}, "{1} is a set"),
        (SPEC | {"nodes": float("nan")}, {}, "cannot be written as JSON"),
        ({"spec": SPEC}, {}, "kind: is required"),
        (MANIFEST | {"metadata": "train"}, {}, "metadata: must be a mapping"),
        ({"kind": "List", "items": [MANIFEST, {"kind": "Secret"}]}, {}, "items[1]: is a Secret"),
        (SPEC, {"upload_url": "s3://bucket"}, "name the folder with upload="),
        (SPEC, {"upload": "missing"}, "is not a folder"),
    ],
)
def test_bad_input_is_named_before_the_cluster_is_asked(source, options, words):
    with pytest.raises(InvalidArgumentError) as error:
        Client().submit(source, **options)

    assert words in str(error.value)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda job: job.wait("1h"), "timeout: '1h' must be a number"),
        (lambda job: job.result(-1), "timeout: -1 must be"),
        (lambda job: job.cancel(timeout=float("nan")), "timeout: nan must be"),
        (lambda job: job.logs(task=0), "task is for batches"),
        (lambda job: job.logs(rank=-1), "rank: -1 must be"),
        (lambda job: job.logs(execution=1, previous=True), "give one of"),
        (lambda _: Client().get("pod/train"), "write NAME, dj/NAME or dbatch/NAME"),
        (lambda _: Client("Team A"), "correct it with namespace="),
    ],
)
def test_a_bad_argument_is_named(call, words):
    with pytest.raises(InvalidArgumentError, match=words):
        call(Job(Connection(), stored_job()))


def test_a_client_stays_with_the_context_and_the_file_that_it_began_with(kubeconfig, monkeypatch):
    kubeconfig.write_text(config("a"))
    monkeypatch.chdir(kubeconfig.parent)
    connection = Connection(kubeconfig="kubeconfig").pinned()
    client = Client()

    kubeconfig.write_text(config("b"))
    monkeypatch.chdir("/")

    assert connection.namespace == "team-a"
    assert repr(pickle.loads(pickle.dumps(client))) == "Client(namespace='team-a', context='a')"


@pytest.mark.parametrize(
    "error",
    [
        errors.RefusedError("dj/a", Refusal(kind="Invalid", step=1, message="spec.nodes: is wrong")),
        errors.JobCancelledError("it was", name="dj/a", cause="cancelled", rows=[Row(0, "cancelled")]),
        errors.WaitTimeoutError("late"),
        errors.OutputGoneError("gone", "its end"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_survives_pickling(error):
    copied = pickle.loads(pickle.dumps(error))

    assert (type(copied), str(copied), vars(copied)) == (type(error), str(error), vars(error))


def test_a_failure_with_a_later_releases_cause_still_carries_it_and_no_escape():
    outcome = {"result": "failed", "cause": "solar-flare", "detail": "It was hit.", "at": "2030-01-01T00:00:00Z"}

    with pytest.raises(errors.JobFailedError) as failure:
        raise_unless_well(stored_job(phase="Failed", message="\x1b[2JIt failed.", outcome=outcome))

    assert str(failure.value) == "dj/train has failed (solar-flare): It failed."
    assert (failure.value.cause, failure.value.detail) == ("solar-flare", "It was hit.")


def test_a_job_that_the_operator_refuses_is_a_refusal_too():
    refusal = {"class": "Unsupported", "step": 2, "message": "no GPUs"}

    with pytest.raises(errors.RefusedError, match="dj/train is refused: Unsupported, at step 2: no GPUs"):
        raise_unless_well(stored_job(phase="Refused", refusal=refusal))


def test_an_interrupt_is_raised_once_the_work_has_cleaned_up():
    cleaned = []

    async def work():
        try:
            _thread.interrupt_main()
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.2)
            cleaned.append(True)

    with pytest.raises(KeyboardInterrupt):
        blocking.run(work())

    assert cleaned == [True]


def test_an_iterator_gives_everything_before_the_error():
    async def produce(put):
        for number in range(25_000):
            await put(number)
        raise errors.NotFoundError("gone")

    got = []
    with pytest.raises(errors.NotFoundError):
        got.extend(blocking.iterate(produce))

    assert got == list(range(25_000))


def test_leaving_an_iterator_stops_its_work():
    stopped = threading.Event()

    async def produce(put):
        try:
            while True:
                await put("line")
        finally:
            stopped.set()

    assert next(blocking.iterate(produce)) == "line"
    assert stopped.wait(30)
