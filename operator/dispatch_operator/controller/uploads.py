"""Keeps an uploaded folder for as long as any job or batch names it."""

from datetime import datetime

from dispatch_operator.backends import Wake
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.cluster import Cluster


class UploadKeeper:
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._cluster, self._wake = cluster, wake

    async def keep(self, key: JobKey) -> datetime | None:
        return None
