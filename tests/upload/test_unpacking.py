"""The plan of a job with an upload, and the lines that unpack it, in a real shell."""

import os
import shlex
import shutil
import subprocess

import pytest

from dispatch_operator.client import upload
from dispatch_operator.core import identity, uploads
from dispatch_operator.core.job.inputs import read_spec
from planner.planning import planned, refused
from planner.ranks import KINDS, on, pod_spec

UPLOAD = {"sha256": "a" * 64, "configMap": "code"}
ODD_NAMES = ["é 日本", "-rf", "a\nb", "it's $(x) \\", "long/" + "n" * 200, os.fsdecode(b"\xff")]


@pytest.fixture
def rank(tmp_path):
    """Runs a command as a rank would, with an upload of ODD_NAMES and show.sh."""
    for name in [*ODD_NAMES, "show.sh"]:
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    (tmp_path / "code/show.sh").chmod(0o755)
    archive = upload.pack(tmp_path / "code")
    (tmp_path / "archive").write_bytes(archive.content)

    def run(*command, setup=(), source=None, path=os.environ["PATH"]):
        field = {"sha256": archive.sha256} | (source or {"configMap": "code"})
        spec = read_spec({"command": list(command), "setup": list(setup), "upload": field})
        work = shlex.quote(str(tmp_path / "it's $work"))
        lines = uploads.before_setup(spec, folder=work, archive=str(tmp_path / "archive"), give_up="exit 99")
        argv = identity.argv(spec, lines)
        return subprocess.run(["/bin/sh", *argv[1:]], env={"PATH": path}, capture_output=True, text=True)

    return run


def only_programs(folder, *names):
    for name in names:
        (folder / name).symlink_to(shutil.which(name))
    return str(folder)


def test_every_file_arrives_and_the_command_keeps_its_arguments(rank, tmp_path):
    done = rank("./show.sh", "a b", "", "$1")

    assert (done.stdout, done.stderr) == ("a b||$1|", "")
    assert upload.pack(tmp_path / "it's $work").content == (tmp_path / "archive").read_bytes()


def test_setup_runs_in_the_folder_and_what_it_changes_stays(rank):
    assert rank("cat", "../show.sh", setup=["test -x show.sh", "echo new >show.sh", "cd long"]).stdout == "new\n"


def test_setup_can_say_at_which_line_it_is_unpacked(rank):
    done = rank("true", setup=["ls", "echo and", "dispatch_upload", "ls show.sh"])

    assert done.stdout == "and\nshow.sh\n"


@pytest.mark.parametrize(
    ("content", "programs", "words"),
    [
        (None, ["tar"], "the ConfigMap code is gone"),
        (b"other", ["tar", "sha256sum"], "does not match spec.upload.sha256"),
        (b"other", ["tar", "gzip"], "tar failed: "),
        (b"other", [], "there is no tar"),
    ],
)
def test_a_rank_that_cannot_get_its_folder_says_why_and_runs_nothing(rank, tmp_path, content, programs, words):
    (tmp_path / "archive").unlink()
    if content:
        (tmp_path / "archive").write_bytes(content)

    done = rank("true", setup=["echo ran"], path=only_programs(tmp_path, "mkdir", *programs))

    assert (done.returncode, done.stdout) == (99, "")
    assert done.stderr.startswith(uploads.UNPACK_FAILED)
    assert words in done.stderr


def test_setup_gets_its_chance_to_supply_obstore(rank, tmp_path):
    path = only_programs(tmp_path, "mkdir", "tar")

    done = rank("true", setup=["echo ran"], source={"url": "s3://bucket/code.tar.gz"}, path=path)

    assert (done.returncode, done.stdout.splitlines()[-1]) == (99, "ran")
    assert "a bucket needs a Python with obstore" in done.stderr


def test_the_plan_names_the_upload():
    assert "Each rank starts in a fresh copy of the upload aaaaaaaaaaaa, from the ConfigMap code." in (
        planned({"upload": UPLOAD}).summary
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"upload": {"sha256": "a" * 64}}, "exactly one of configMap and url"),
        ({"upload": UPLOAD | {"url": "s3://bucket/a"}}, "exactly one of configMap and url"),
        ({"upload": {"sha256": "a" * 64, "url": "s3://bucket/"}}, "spec.upload.url: names only a bucket"),
        ({"upload": UPLOAD | {"sha256": "$(id)" + "a" * 59}}, "spec.upload.sha256: "),
        ({"workingDir": "/work"}, "spec.workingDir: the uploaded folder is the working directory"),
        ({"command": [], "args": []}, "spec.upload: has to be unpacked first"),
        (
            on("pods") | {"pod": {"spec": {"containers": [{"name": "main", "workingDir": "/work"}]}}},
            "containers[main].workingDir: conflicts",
        ),
    ],
)
def test_what_cannot_go_with_an_upload_is_refused_by_name(fields, words):
    assert words in refused("Invalid", 1, {"upload": UPLOAD} | fields)


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_without_an_upload_still_needs_no_shell(kind):
    assert pod_spec(kind, {})["containers"][0]["command"] == ["true"]


def test_a_train_job_that_only_just_fits_goes_without_dispatch_result():
    def with_variables(count):
        return on("TrainJob") | {"env": {f"V{number}": "1" for number in range(count)}}

    def names(count):
        return [entry["name"] for entry in pod_spec("TrainJob", with_variables(count))["containers"][0]["env"]]

    room = 128 - len(names(0))

    assert ("DISPATCH_RESULT" in names(room), "DISPATCH_RESULT" in names(room + 1)) == (True, False)
    assert any("DISPATCH_RESULT is not set" in line for line in planned(with_variables(room + 1)).summary)
    assert "a TrainJob takes 128 entries" in refused("Unsupported", 3, with_variables(room + 2))
