"""Copies the results of a batch's tasks into ConfigMaps that the batch owns."""

from dispatch_operator.kube.api import Api


class ResultKeeper:
    def __init__(self, api: Api) -> None:
        self._api = api
