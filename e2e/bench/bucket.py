"""Publishing and resuming 1 GB in a real MinIO, against copying the same files with the same library."""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from bench.figures import ROUNDS, show, timed
from runner.bucket_rig import client, running_minio
from runner.checkpoint_rig import HELPERS

GB = 1000**3


def bucket():
    sys.path.insert(0, str(HELPERS))
    with tempfile.TemporaryDirectory() as folder, running_minio(Path(folder)) as store:
        for files in (1, 100):
            pairs = [_round(store, Path(folder), files, number) for number in range(2 * ROUNDS)]
            for verb, speeds in zip(("Publishing", "Resuming"), zip(*pairs, strict=True), strict=True):
                show(f"{verb} 1 GB in {files} files", "MB/s", "a plain copy", speeds)


def _round(store, folder, files, number):
    """The two sides take turns to go first."""
    import dispatch_checkpoint

    scratch, url = folder / "scratch", f"s3://checkpoints/{files}-{number}"
    data, plain = scratch / "1/exec/a1/step", client(store, f"{url}/plain")
    data.mkdir(parents=True)
    for name in range(files):
        (data / str(name)).write_bytes(os.urandom(GB // files))

    def execution(epoch):
        env = {"DISPATCH_EPOCH": str(epoch), "DISPATCH_ATTEMPT": f"a{epoch}", "DISPATCH_CHECKPOINT_URL": f"{url}/uid"}
        return patch.dict(os.environ, store | env | {"DISPATCH_CHECKPOINT_DIR": f"{scratch}/{epoch}/exec/a{epoch}"})

    def publish():
        with execution(1):
            dispatch_checkpoint.publish(1, data)

    def resume():
        with execution(2):
            assert sum(file.stat().st_size for file in Path(dispatch_checkpoint.resume()).iterdir()) == GB

    def put(name):
        plain.put(name, data / name)

    def get(name):
        (scratch / "2").mkdir(exist_ok=True)
        with (scratch / "2" / name).open("wb") as file:
            file.writelines(plain.get(name).stream())

    def each(copy):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(copy, map(str, range(files))))

    def speeds(up, down, prefix):
        """Each side starts with the same data on disk and in the page cache, and removes what it adds."""
        seconds = [os.sync() or timed(work) for work in (up, down)]
        stored = client(store, f"{url}/{prefix}")
        stored.delete([one["path"] for one in stored.list().collect()])
        shutil.rmtree(scratch / "2")
        return [GB / 1e6 / one for one in seconds]

    sides = {"uid": (publish, resume), "plain": (lambda: each(put), lambda: each(get))}
    measured = {prefix: speeds(*sides[prefix], prefix) for prefix in sorted(sides, reverse=number % 2 == 1)}
    shutil.rmtree(scratch)
    return list(zip(measured["uid"], measured["plain"], strict=True))
