"""Copies the results of a batch's tasks into ConfigMaps that the batch owns."""

from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.port import Backend, Found
from dispatch_operator.kube.api import Api


class ResultKeeper:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def keep(self, backend: Backend, job: Job, record: JobStatus, found: Found) -> str | None:
        return None
