"""The checkpoint protocol in a real object store."""

import json
import os
import random
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runner.bucket_rig import BucketJob, finish, minio  # noqa: F401


@pytest.fixture
def job(minio, tmp_path):  # noqa: F811
    return BucketJob(tmp_path.resolve(), minio)


def test_a_checkpoint_counts_only_when_every_nodes_part_is_there(job):
    assert job.call(1, 0, "unused").code == 0
    assert job.resumed(1) is None
    assert job.call(1, 0, "unused").code == 1
    job.save(1, 1)
    assert job.publish(1, 0, 2).err == ""
    assert "step 2 does not count so far, since only node 0 has published it" in job.publish(1, 0, 3).err
    assert job.resumed(2, 0) == job.resumed(2, 1) == ["1-1-0", "1-1-1"]


def test_a_node_may_have_nothing_to_add_and_one_may_have_it_all(job):
    folder = job.write(1, 0, 1)
    assert job.call(1, 1, "publish", 1, job.own(1, 1) / folder.name).code == 0
    assert job.call(1, 0, "publish", 1, folder).code == 0
    assert job.resumed(2, 1) == ["1-1-0"]
    assert job.publish(2, 0, 2, "--whole").code == 0
    assert job.resumed(3, 1) == ["2-2-0"]
    assert job.call(3, 0, "publish", 3, job.own(3, 0) / "typo", "--whole").refused("does not exist")
    job.call(3, 0, "publish", 3, job.own(3, 0) / "typo")
    assert job.call(3, 1, "publish", 3, job.own(3, 1) / "typo").refused("does not exist on any node")
    assert job.resumed(4) == ["2-2-0"]


def test_each_node_gets_back_its_own_file_of_a_name_that_several_wrote(job):
    for node in (0, 1):
        job.call(1, node, "publish", 1, job.write(1, node, 1, "state"))
    assert [job.resumed(2, node) for node in (0, 1, 2)] == [["1-1-0"], ["1-1-1"], ["1-1-0"]]


def test_what_a_zombie_publishes_or_completes_is_void_and_later_reclaimed(job):
    job.save(1, 1, "--pin", "best")
    job.publish(1, 0, 2)
    assert job.resumed(2) == ["1-1-0", "1-1-1"]
    assert "superseded" in job.publish(1, 1, 2).err
    assert "superseded" in job.save(1, 9, "--pin", "best")
    assert job.resumed(2, 1) == job.resumed(3) == job.resumed(3, 1, "pinned", "best") == ["1-1-0", "1-1-1"]
    job.save(3, 3)
    assert job.steps() == {"a1/1", "a3/3"}


def test_pruning_keeps_the_pins_and_clears_the_scratch_folder_too(job):
    job.save(1, 1, "--pin", "best")
    job.save(1, 2)
    job.save(1, 3)
    assert {path.name for path in job.own(1, 1).iterdir()} == {"step-1", "step-3"}
    assert job.resumed(1, 1, "pinned", "best") == ["1-1-0", "1-1-1"]
    job.save(2, 4)
    job.save(3, 5)
    assert job.steps() == {"a1/1", "a2/4", "a3/5"}
    assert job.keys("pub") == ["pub/2-4", "pub/3-5"]


def test_the_stored_format_never_changes(job):
    job.save(1, 7, "--pin", "best")
    job.resumed(2)
    stored = {key: bytes(job.store.get(key).bytes()).decode() for key in job.keys(None)}
    parts = [json.loads(stored.pop(f"exec/a1/7/parts/{node}")) for node in (0, 1)]
    assert json.loads(stored.pop("exec/a1/7/index.json")) == {"version": 1, "parts": parts}
    mode = (job.own(1, 1) / "step-7/shard-1").stat().st_mode & 0o777
    assert parts[1] == {
        "node": "1",
        "path": "exec/a1/step-7",
        "pins": ["best"],
        "files": {"exec/a1/step-7/shard-1": [5, mode]},
        "folders": ["exec/a1/step-7"],
    }
    assert stored == {
        "fence/1": "v1 1 exec/a1\n",
        "fence/2": "v1 2 exec/a2\n",
        "start/1": "v1 none -\n",
        "start/2": "v1 1-7 exec/a1/7\npin best exec/a1/7\n",
        "pub/1-7": "v1 1-7 exec/a1/7\npin best exec/a1/7\n",
        "exec/a1/7/node-0/step-7/shard-0": "1-7-0",
        "exec/a1/7/node-1/step-7/shard-1": "1-7-1",
    }


def test_awkward_files_come_back_as_they_were_and_are_pruned(job):
    job.nodes = 1
    names = [" -é '\"$(x)\\n * [a]~#?" + os.fsdecode(b"\xff "), "line\nbreak", "%41", "!41", "A", "a+b=c/deep"]
    contents = {name: name.encode(errors="surrogateescape") for name in names}
    contents |= {"empty": b"", "large": random.Random(1).randbytes(40 * 1024**2 + 1)}
    folder = job.own(1, 0) / "a folder"
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "nothing here").mkdir()
    (folder / "A").chmod(0o755)
    (folder / "link").symlink_to("A")

    assert job.call(1, 0, "publish", 1, folder).code == 0
    back = job.call(2, 0, "resume").path

    files = {str(file.relative_to(back)): file.read_bytes() for file in back.rglob("*") if file.is_file()}
    assert files == contents | {"link": b"A"}
    assert (back.name, (back / "nothing here").is_dir(), os.access(back / "A", os.X_OK)) == ("a folder", True, True)
    job.call(2, 0, "publish", 2, job.write(2, 0, 2) / "shard-0")
    assert job.call(3, 0, "resume").text == "2-2-0"
    job.save(3, 3)
    assert job.steps() == {"a2/2", "a3/3"}


def test_processes_that_race_agree_on_the_start_and_on_one_marker(job):
    job.save(1, 1)
    zombie = [job.start(1, node, "publish", 2, job.write(1, node, 2)) for node in (0, 1)]
    ranks = [job.start(2, node, "resume") for node in (0, 0, 1, 1)]
    folders = [finish(rank).path for rank in ranks]
    assert [finish(call).code for call in zombie] == [0, 0]
    assert len({(folder.name, len(list(folder.iterdir()))) for folder in folders}) == 1
    written = [job.write(2, node, 3) for node in (0, 1)]
    calls = [job.start(2, node, "publish", 3, written[node]) for node in (0, 0, 1, 1)]
    assert {(result.code, result.err) for result in map(finish, calls)} == {(0, "")}
    assert job.resumed(3) == ["2-3-0", "2-3-1"]


def test_resume_from_and_a_retried_task_survive_the_other_job(job):
    job.url += "/first/task-0"
    job.save(5, 1, "--pin", "best")
    job.save(5, 2)
    second = BucketJob(job.scratch, job.env | {"DISPATCH_CHECKPOINT_FROM": job.url})
    retry = BucketJob(job.scratch, job.env | {"DISPATCH_CHECKPOINT_EARLIER": "none first"})
    retry.url = job.url.replace("/first/", "/retry/")
    assert second.resumed(1) == retry.resumed(1) == ["5-2-0", "5-2-1"]
    job.store.delete(job.keys(None))
    assert second.resumed(2, 1) == ["5-2-0", "5-2-1"]
    assert second.resumed(2, 1, "pinned", "best") == ["5-1-0", "5-1-1"]
    assert BucketJob(job.scratch, second.env).call(1, 0, "resume").refused("no job has started")


def test_lost_or_shortened_data_is_an_error_rather_than_a_guess(job):
    job.save(1, 1)
    job.store.put("exec/a1/1/node-1/step-1/shard-1", b"1")
    assert job.call(2, 0, "resume").refused("is shorter than it was")
    job.store.delete(job.keys("exec"))
    assert job.call(2, 0, "resume").refused("is gone")


def test_a_wrong_setup_says_what_to_change(job, tmp_path):
    for wrong in ({"AWS_SECRET_ACCESS_KEY": "wrong"}, {"DISPATCH_CHECKPOINT_URL": "s3://no-such-bucket/uid"}):
        result = job.call(1, 0, "resume", **wrong)
        assert result.refused("check spec.checkpoint.url, that the bucket exists, and the credentials"), result
        assert "Traceback" not in result.err
    (tmp_path / "obstore.py").write_text("raise ImportError('not here')")
    assert job.call(1, 0, "resume", PYTHONPATH=str(tmp_path)).refused("`pip install obstore` to spec.setup")


def test_a_store_that_ignores_the_condition_is_refused(job):
    real = job.env["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Overwriting(BaseHTTPRequestHandler):
        """MinIO, but what a condition refused is reported as written."""

        def relay(self):
            connection = HTTPConnection(real)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            self.send_response_only(200 if reply.status == 412 else reply.status)
            for name, value in (dict(reply.getheaders()) | {"Connection": "close", "ETag": '"1"'}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())

        do_GET = do_HEAD = do_PUT = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Overwriting) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        through = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}"}
        results = [job.call(1, 0, *call, **through) for call in (["resume"], ["publish", 1, job.write(1, 0, 1)])]
        proxy.shutdown()

    assert all(result.refused("ignores create-if-absent") for result in results), results
    assert job.keys("start") == job.keys("pub") == []
