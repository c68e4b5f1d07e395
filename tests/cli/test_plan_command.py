"""`plan --offline`, on files as people have them."""

import json

import pytest
import yaml

from cli.plugin import job, lines, plan, run, stream
from dispatch_operator.api.names import API_VERSION

JOB = job(nodes=2)
CLEAN = yaml.safe_dump(JOB, allow_unicode=True)
OTHER = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "x"}}
LAB = JOB | {"kind": "DispatchBackend", "metadata": {"name": "lab"}}
LAB["spec"] = {"adapter": "memory", "namespaces": ["team"]}
BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))

FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}---\n",
    "other kinds": stream(OTHER, JOB, OTHER),
    "json with tabs": json.dumps(JOB, indent="\t"),
    "json in utf-16": json.dumps(JOB).encode("utf-16"),
    "json stream": json.dumps(OTHER) + json.dumps(JOB),
    "list": stream({"apiVersion": "v1", "kind": "List", "items": [OTHER, JOB]}),
    "float for integer": CLEAN.replace("nodes: 2", "nodes: 2.0"),
    "float in json": json.dumps(job(nodes=2.0)),
    "exported": stream(JOB | {"metadata": {"name": "train", "uid": "u", "generation": 1}, "status": {"phase": "x"}}),
    "generated name": stream(JOB | {"metadata": {"generateName": "train-"}}),
}
UNREADABLE = {
    "which is empty": "",
    "no DispatchJob or DispatchBatch in the input, only Job": stream(OTHER),
    "did you mean DispatchJob?": stream(JOB, JOB | {"kind": "Dispatchjob", "apiVersion": "v1"}),
    "document 2: kind: is required": stream(JOB, {"spec": {}}),
    "not a Kubernetes object": "#!/bin/sh\nsrun train",
    "items: must be a list": "{kind: List, items: 3}",
    "line 2 is indented with a tab": "a: b\n\tc: d",
    "line 1 has a no-break space": "a:\xa0b\nc: d",
    "line 1 is a Markdown fence": "```yaml\na: b\n```",
    "line 1 is a // comment": '// mine\n{\n"a": 1\n}\n',
    "save the file as UTF-8": "a: café au lait".encode("cp1252"),
    "fill in the template": "image: {{ image }}",
    "line 1: .inf is not a number": "a: .inf",
    "*a names no anchor": "a: &a [*a]",
    "aliases expand past the limit of 3 MiB": BOMB,
    "line 1: it is nested deeper than the limit of 100": "a: " + "[" * 200_000,
    "input: it is nested deeper than the limit of 100": '{"a":' * 200_000,
    "larger than the limit of 8 MiB": "#" * (8 * 2**20 + 1),
    "metadata.name: pods is reserved": stream(JOB, LAB | {"metadata": {"name": "pods"}}),
}


def refusals(result):
    return [line.get("refusal", {}).get("message") for line in lines(result)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_clean_files_plan(form):
    result = plan(FORMS[form])
    assert (result.exit_code, result.stderr, result.stdout) == (0, "", plan(CLEAN).stdout)


@pytest.mark.parametrize("words", UNREADABLE)
def test_an_unreadable_file_exits_2_and_says_why(words):
    result = plan(UNREADABLE[words])
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_each_job_gets_one_line_and_a_refusal_exits_1():
    result = plan(stream(job("a", command=[]), JOB))
    first, second = lines(result)
    assert result.exit_code == 1
    assert first["refusal"] | {"message": ""} == {"class": "Invalid", "step": 1, "message": ""}
    assert second["plan"]["resolved"]["nodes"] == 2


@pytest.mark.parametrize(
    ("change", "start"),
    [
        ({"apiVersion": "dispatch-operator.dev/v1"}, f"apiVersion: must be {API_VERSION}"),
        ({"policy": {}}, "policy: belongs under spec"),
        ({"labels": {}}, "labels: belongs under metadata"),
        ({"sepc": {}}, "sepc: no such field; did you mean spec?"),
        ({"spec": None}, "spec: is required"),
        ({"metadata": "train"}, "metadata.name: is required"),
        ({"metadata": {"name": "My_Job"}}, "metadata.name: 'My_Job' must be a Kubernetes name"),
        ({"metadata": {"name": "a" * 254}}, "metadata.name: 'aaa"),
        ({"metadata": {"name": 7}}, "metadata.name: must be a string"),
        ({"metadata": {"name": "a", "spec": {}}}, "metadata.spec: belongs at the top level"),
        ({"metadata": {"name": "a", "namespace": "A"}}, "metadata.namespace"),
        ({"metadata": {"name": "a", "labels": ["x"]}}, "metadata.labels: must be a mapping"),
        ({"metadata": {"name": "a", "labels": {"v": 1}}}, "metadata.labels.v: must be a string"),
    ],
)
def test_a_fault_outside_the_spec_is_refused_by_name(change, start):
    assert refusals(plan(stream(JOB | change)))[0].startswith(start)


def test_a_cycle_refuses_its_members_only():
    elsewhere = job("b", after=["c"]) | {"metadata": {"name": "b", "namespace": "other"}}
    first, second, *rest = refusals(
        plan(stream(job("a", after=["b"]), job("b", after=["a"]), job("c", after=["b"]), elsewhere))
    )
    assert ("a -> b -> a" in first, "b -> a -> b" in second, rest) == (True, True, [None, None])


def test_a_backend_comes_from_the_files_and_the_namespace_from_the_context(kubeconfig):
    files = stream(job(backend="lab"), LAB)
    assert "not open to the namespace default" in refusals(plan(files))[0]
    assert run("-n", "team", "plan", "--offline", "-f", "-", stdin=files).exit_code == 0
    contexts = [{"name": name, "context": {"namespace": name}} for name in ("team", "other")]
    kubeconfig.write_text(json.dumps({"current-context": "team", "contexts": contexts}))
    assert refusals(plan(files)) == [None]
    assert "not open to the namespace other" in refusals(plan(files, "--context", "other"))[0]


def test_a_namespace_that_contradicts_the_file_is_an_error():
    assert "-n says b" in plan(stream(JOB | {"metadata": {"name": "x", "namespace": "a"}}), "-n", "b").stderr


def test_a_folder_is_read_as_kubectl_reads_it(tmp_path):
    (tmp_path / "below").mkdir()
    for file in ("b.yml", "a.json", "c.txt", "below/d.yaml"):
        (tmp_path / file).write_text(stream(job((tmp_path / file).stem)))

    def names(*flags):
        said = run("plan", "--offline", "-f", tmp_path, *flags).stdout
        return [word for word in said.split() if word.startswith("dj/")]

    assert names() == ["dj/a", "dj/b"]
    assert names("-R", "-f", tmp_path / "c.txt") == ["dj/a", "dj/b", "dj/d", "dj/c"]
    assert "No such file" in run("plan", "--offline", "-f", tmp_path / "absent").stderr


def test_text_from_a_file_is_printed_as_text():
    said = run("plan", "--offline", "-f", "-", stdin=stream(job("[bold]\x1b[2J\x07x"))).stdout
    assert said.startswith("dj/[bold]?x is refused: Invalid")
    assert "\x1b" not in said
