"""Fills the record with copies of a job that has really settled, and of its pod. That takes four writes for each."""

import asyncio
import json

from bench.load import connected, for_each
from dispatch_operator.api.names import UID_LABEL, short_hash


def store_copies(space, job, count):
    """No operator may be running, as it would submit a copy before that has its status."""
    (pod,) = space.pods(f"{UID_LABEL}={job['metadata']['uid']}")
    pods = f"{space.core}/pods"

    async def copy(client, name):
        made = await client.send("POST", space.jobs, job | {"metadata": {"name": name}, "status": {}})
        old, new = job["metadata"], made["metadata"]
        names = {old["uid"]: new["uid"], short_hash(old["uid"]): short_hash(new["uid"]), old["name"]: name}
        wanted = _renamed(pod, names)
        metadata = {key: wanted["metadata"][key] for key in ("name", "labels", "annotations", "ownerReferences")}
        its_pod = await client.send("POST", pods, {"metadata": metadata, "spec": wanted["spec"]})
        await client.send("PUT", f"{pods}/{metadata['name']}/status", its_pod | {"status": wanted["status"]})
        status = _renamed(job["status"], names | {pod["metadata"]["uid"]: its_pod["metadata"]["uid"]})
        await client.send("PUT", f"{space.jobs}/{name}/status", made | {"status": status})

    async def run():
        async with connected(space.kube) as client:
            await for_each(count, lambda name: copy(client, name))

    asyncio.run(run())


def _renamed(document, names):
    text = json.dumps(document)
    for old, new in names.items():
        text = text.replace(old, new)
    return json.loads(text)
