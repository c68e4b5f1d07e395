from datetime import UTC, datetime

from dispatch_adapters.kubernetes.pod.finder import PodFinder, PodNaming
from dispatch_adapters.kubernetes.pod.watches import POD_WATCH
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import JobRef, Recorded, Search
from dispatch_operator.kube.cluster import Cluster


class EmptyServer:
    async def get(self, path):
        return None


async def test_a_pod_that_went_before_its_job_looked_still_tells_when_it_exited():
    cluster = Cluster(EmptyServer())
    finder = PodFinder(cluster, lambda key: None, PodNaming(lambda job, pod: (1, 1, 0), lambda job, entry: entry.name))
    metadata = {"namespace": "ns", "name": "p", "uid": "p", "resourceVersion": "1", "labels": {JOB_LABEL: "job"}}
    ended = {"name": "main", "state": {"terminated": {"exitCode": 143, "finishedAt": "2030-01-01T00:00:00Z"}}}
    pod = {"metadata": metadata, "spec": {}, "status": {"containerStatuses": [ended]}}
    cluster.cache(POD_WATCH).put(pod)
    cluster.cache(POD_WATCH).drop(pod)

    found, gone = await finder.find(JobRef("ns", "job", "uid"), Search([Recorded(1, 1, 0, "p", fingerprint("p"))]))

    assert (found, [entry.exited_at for entry in gone]) == ([], [datetime(2030, 1, 1, tzinfo=UTC)])
