"""What is packed from a folder, and what is refused."""

import io
import os
import random
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest

from dispatch_operator.client import upload, upload_folder
from dispatch_operator.client.errors import InvalidArgumentError

BUCKET = "s3://bucket/team"
NAMES = ("a", "b", "a.py", "b.log", "src", "data", ".hidden", "é", "a b", "a ", "#a", "!a", "[a]", "a1", "x\ny")
PATTERNS = (
    *("*", "**", "*/", "**/", "/*", "/*/", "/", "!", "", " ", "# a", "\\#a", "\\!a", "\\", "a\\", "[", "[z-a]"),
    *("a", "a/", "/a", "a/b", "a/*", "a/**", "a/**/", "**/b", "a/**/b", "*/b", "src", "src/", "src/*.py", "/data/"),
    *("*.py", "*.log", "a*", "a**", "?", "??", "[ab]", "[!a]", "[a-c].*", "\\[a\\]", "a[[:digit:]]", ".*", "é", "x*"),
    *("a b", "a  ", "a\\ ", " a"),
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def members(archive):
    with tarfile.open(fileobj=io.BytesIO(archive.content)) as tar:
        return {member.name: member for member in tar}


def packed(folder):
    return {name for name, member in members(upload.pack(folder)).items() if not member.isdir()}


def refusal(folder, bucket=None):
    with pytest.raises(InvalidArgumentError) as raised:
        upload.pack(folder, bucket)
    return str(raised.value)


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, check=True).stdout


def grow(folder, chance, depth):
    folder.mkdir(exist_ok=True)
    for name in chance.sample(NAMES, 6):
        if depth and chance.random() < 0.4:
            grow(folder / name, chance, depth - 1)
        else:
            (folder / name).touch()
    if chance.random() < 0.6:
        lines = [chance.choice(("", "", "!")) + chance.choice(PATTERNS) for _ in range(chance.randint(1, 5))]
        text = chance.choice(("", "\ufeff")) + chance.choice(("\n", "\r\n")).join([*lines, ""])
        (folder / ".gitignore").write_bytes(text.encode())


@pytest.mark.parametrize("seed", range(100))
def test_a_random_tree_is_packed_as_git_would_add_it(tmp_path, seed):
    grow(tmp_path, random.Random(seed), depth=3)
    write(tmp_path, {"kept": ""})
    with (tmp_path / ".gitignore").open("a") as rules:
        rules.write("!/kept\n")
    without_a_repository = packed(tmp_path)
    git(tmp_path, "init", "--template=")

    listed = set(os.fsdecode(git(tmp_path, "ls-files", "-zo", "--exclude-standard")).split("\0")[:-1])

    assert packed(tmp_path) == without_a_repository == listed
    for top in {name.partition("/")[0] for name in listed if "/" in name}:
        assert packed(tmp_path / top) == {name.partition("/")[2] for name in listed if name.startswith(f"{top}/")}


def test_a_folder_that_its_repository_ignores_as_a_whole_keeps_only_its_own_rules(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*", "out/.gitignore": "*.log", "out/a.py": "", "out/a.log": ""})

    assert packed(tmp_path / "out") == {".gitignore", "a.py"}


def test_rules_above_the_folder_count_only_within_a_repository(tmp_path):
    write(tmp_path, {".gitignore": "a", "code/a": "", "code/b": "", "code/c": ""})
    assert packed(tmp_path / "code") == {"a", "b", "c"}

    write(tmp_path, {".git/info/exclude": "/code/b"})
    assert packed(tmp_path / "code") == {"c"}


def test_rules_that_powershell_wrote_are_honoured(tmp_path):
    write(tmp_path, {".gitignore": "key\r\n".encode("utf-16"), "key": "", "a.py": ""})

    assert packed(tmp_path) == {".gitignore", "a.py"}


def test_git_and_env_are_left_out_at_any_depth_whatever_the_rules_say(tmp_path):
    secret = dict.fromkeys([".env", "a/.env", "b/.env/bin/python", ".git/config", "a/.git"], "")
    write(tmp_path, secret | {".gitignore": "!.env\n!.git", ".env.example": ""})

    assert packed(tmp_path) == {".gitignore", ".env.example"}


def test_the_bytes_depend_on_names_content_and_run_bits_alone(tmp_path):
    files = {"run.sh": "true", "b/c": "1", "a": "2"}
    one, other = write(tmp_path / "one", files), write(tmp_path / "other", dict(reversed(files.items())))
    (one / "run.sh").chmod(0o700)
    (other / "run.sh").chmod(0o4775)
    (other / "a").chmod(0o400)
    os.utime(other / "a", (1, 1))

    archive = upload.pack(one)

    assert archive.content == upload.pack(other).content
    modes = {name: member.mode for name, member in members(archive).items()}
    assert modes == {"a": 0o644, "b": 0o755, "b/c": 0o644, "run.sh": 0o755}


def test_links_are_kept_within_the_folder_and_named_if_they_leave_it(tmp_path, monkeypatch):
    folder = write(tmp_path, {"secret": "key", "code/lib/a.py": ""}) / "code"
    links = {"near": "lib", "lib/absolute": folder / "lib/a.py", "around": "../code/lib", "loop": "loop"}
    for name, target in (links | {"out": "../secret", "via": "out"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")

    archive = upload.pack(".")

    targets = {name: member.linkname for name, member in members(archive).items() if not member.isdir()}
    assert targets == {"near": "lib", "lib/absolute": "a.py", "around": "lib", "loop": "loop", "lib/a.py": ""}
    assert [line.split()[4] for line in archive.warnings] == ["out,", "pipe,", "socket,", "via,"]
    assert f"links to {tmp_path / 'secret'}, outside the folder" in archive.warnings[0]


def test_a_file_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    def deny(path, *_):
        raise PermissionError(13, "Permission denied", str(path))

    write(tmp_path, {"private": ""})
    monkeypatch.setattr(Path, "open", deny)  # Root can read any file.

    assert f"cannot upload {tmp_path / 'private'}: Permission denied; make it readable" in refusal(tmp_path)


def test_what_is_no_folder_or_has_no_files_is_refused(tmp_path):
    write(tmp_path, {".gitignore": "*", "a.py": ""})

    assert "is not a folder" in refusal(tmp_path / "a.py")
    assert "is not a folder" in refusal(tmp_path / "missing")
    assert "only ignored ones" in refusal(tmp_path)


def test_past_a_mebibyte_compressed_it_needs_a_bucket(tmp_path):
    write(tmp_path, {"zeros": bytes(20 * 2**20)})
    small = upload.pack(tmp_path, BUCKET)
    write(tmp_path, {"data/\x1b[2Jweights": os.urandom(2**20)})

    large = upload.pack(tmp_path, BUCKET)

    assert upload.field(small, "job").keys() == {"sha256", "configMap"}
    assert upload.field(large, "job")["url"] == f"{BUCKET}/uploads/{large.sha256}.tar.gz"
    assert upload.config_map(large, upload.field(large, "job")) is None
    message = refusal(tmp_path)
    assert "files are zeros (20 MiB), data/weights (1 MiB). The largest folders are data/ (1 MiB)" in message
    assert "DISPATCH_UPLOAD_URL" in message


def test_a_huge_folder_is_refused_before_any_file_is_read(tmp_path, monkeypatch):
    os.truncate(write(tmp_path, {"set.bin": "", ".venv/a": "1", ".venv/b": "1"}) / "set.bin", 50 * 2**30)
    monkeypatch.delattr(Path, "open")

    assert "set.bin (50 GiB)" in refusal(tmp_path, BUCKET)
    monkeypatch.setattr(upload_folder, "MAX_ENTRIES", 3)
    assert "has over 3 files and folders" in refusal(tmp_path, BUCKET)


def test_the_bucket_is_the_callers_or_the_variables_or_the_checkpoints(monkeypatch):
    template = {"checkpoint": {"url": "s3://checkpoints/"}}
    monkeypatch.delenv("DISPATCH_UPLOAD_URL", raising=False)
    assert (upload.bucket_for({}), upload.bucket_for(template)) == (None, "s3://checkpoints")

    monkeypatch.setenv("DISPATCH_UPLOAD_URL", "gs://mine")
    assert (upload.bucket_for(template), upload.bucket_for(template, BUCKET)) == ("gs://mine", BUCKET)

    monkeypatch.setenv("DISPATCH_UPLOAD_URL", "mine")
    with pytest.raises(InvalidArgumentError, match="DISPATCH_UPLOAD_URL: 'mine' must be like s3://"):
        upload.bucket_for(template)


def test_a_job_that_is_made_again_gets_another_config_map(tmp_path):
    archive, name = upload.pack(write(tmp_path, {"a": ""})), "a" * 39 + "." + "b" * 200

    first, second = (upload.field(archive, name)["configMap"] for _ in range(2))

    assert first != second
    assert first.startswith("a" * 39 + "-upload-")
