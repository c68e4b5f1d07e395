"""Applies many objects at once and watches for their pods, in the same way for us and for the baseline.

The pods name a scheduler that does not exist, so that the machine's time goes to the controllers alone.
"""

import asyncio
import json
import ssl
import time
from contextlib import asynccontextmanager

import aiohttp

from dispatch_operator.api.names import API_VERSION
from harness.jobs import unique

UNSCHEDULED = {"schedulerName": "nobody"}
CLIENTS = 16


def ours(space, name):
    spec = {"image": "busybox", "command": ["true"], "pod": {"spec": UNSCHEDULED}}
    return space.jobs, {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {"name": name}, "spec": spec}


def stock(space, name, command=("true",), pod=UNSCHEDULED):
    pod = pod | {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox", "command": command}]}
    return f"/apis/batch/v1/namespaces/{space.name}/jobs", {
        "metadata": {"name": name},
        "spec": {"template": {"spec": pod}},
    }


def ungated(pod):
    return not pod["spec"].get("schedulingGates")


class Client:
    def __init__(self, session):
        self._session = session

    async def send(self, method, path, body):
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        headers = {"Content-Type": patch if method == "PATCH" else "application/json"}
        async with self._session.request(method, path, data=json.dumps(body), headers=headers) as response:
            assert response.ok, await response.text()
            return await response.json()

    @asynccontextmanager
    async def pods(self, space):
        """Each change to a pod from now on."""
        path = f"{space.core}/pods"
        async with self._session.get(path, params={"limit": 1}) as response:
            since = (await response.json())["metadata"]["resourceVersion"]
        async with self._session.get(path, params={"watch": "true", "resourceVersion": since}) as response:
            yield (json.loads(line)["object"] async for line in response.content)


@asynccontextmanager
async def connected(kube):
    context = ssl.create_default_context(cafile=kube.settings.ssl_ca_cert)
    connector, timeout = aiohttp.TCPConnector(ssl=context), aiohttp.ClientTimeout(sock_read=300)
    async with aiohttp.ClientSession(
        kube.settings.host, connector=connector, headers=kube.headers, timeout=timeout
    ) as session:
        yield Client(session)


async def for_each(count, work, clients=CLIENTS):
    """Runs `work(name)` for `count` new names, `clients` at a time."""
    stem = unique("job")
    names = (f"{stem}-{number}" for number in range(count))

    async def client():
        for name in names:
            await work(name)

    await asyncio.gather(*(client() for _ in range(clients)))


def applying(space, manifest_of):
    return lambda client, name: client.send("POST", *manifest_of(space, name))


def seconds_to_pods(space, count, submit, *, done=ungated, react=None, clients=CLIENTS, applied=None):
    """Seconds from the first `submit` until `count` pods are `done`. `react` runs once for each ungated pod.

    `submit` is called once for each pod, or else `applied` times.
    """

    async def run():
        async with connected(space.kube) as client, client.pods(space) as pods, asyncio.TaskGroup() as group:
            start, opened, finished = time.monotonic(), set(), set()
            group.create_task(for_each(applied or count, lambda name: submit(client, name), min(count, clients)))
            async for pod in pods:
                name = pod["metadata"]["name"]
                if react and ungated(pod) and name not in opened:
                    opened.add(name)
                    group.create_task(react(client, pod))
                if done(pod):
                    finished.add(name)
                if len(finished) == count:
                    return time.monotonic() - start
            raise AssertionError("the watch ended early")

    return asyncio.run(run())
