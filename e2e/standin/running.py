"""Runs the stand-in on a thread of the test process, for the namespaces that it is given."""

import asyncio
import threading
from concurrent.futures import Future
from functools import partial

from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.optional_kinds import follow
from harness.jobs import unique
from standin import kubeflow
from standin.kueue import Kueue
from standin.queued import everything_queued
from standin.webhook import CONFIGURATIONS, Webhook
from standin.world import PYTORCH_JOBS, TRAIN_JOBS, WATCHES, World

_RETRY_SECONDS = 0.3


class StandIn:
    def __init__(self, kube, folder):
        self.name, self.namespaces = unique("stand-in"), set()
        self._kube, self._webhook, started = kube, Webhook(kube, folder), Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(started)), daemon=True)
        self._thread.start()
        self._stop = started.result(timeout=60)
        kube.call("POST", CONFIGURATIONS, self._webhook.configuration(self.name))

    def stop(self):
        self._kube.call("DELETE", f"{CONFIGURATIONS}/{self.name}")
        assert self._thread.is_alive(), "the stand-in crashed"
        self._stop()
        self._thread.join()

    async def _run(self, started):
        server, stopping, changed = await self._webhook.start(), asyncio.Event(), asyncio.Event()
        async with Api(str(self._kube.sandbox.kubeconfig)) as api, asyncio.TaskGroup() as group:
            cluster = Cluster(api)
            for watch in WATCHES:
                cluster.cache(watch).listen(lambda _old, _new: changed.set())
            tasks = [group.create_task(follow(cluster, watch)) for watch in WATCHES]
            tasks.append(group.create_task(_control(World(cluster, self.namespaces), changed)))
            started.set_result(partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set))
            await stopping.wait()
            for task in tasks:
                task.cancel()
        await server.cleanup()


async def _control(world, changed):
    kueue = Kueue()
    while await changed.wait():
        changed.clear()
        for reconcile, subjects in (
            (kubeflow.reconcile_train_job, world.all(TRAIN_JOBS)),
            (kubeflow.reconcile_pytorch_job, world.all(PYTORCH_JOBS)),
            (kueue.reconcile, everything_queued(world)),
        ):
            for subject in subjects:
                try:
                    await reconcile(world, subject)
                except ApiError as error:
                    print(f"stand-in: {error}")
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, changed.set)
