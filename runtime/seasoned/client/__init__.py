"""Clients of `seasoned serve`. Importing them loads neither Ray nor torch."""

from seasoned.client.asynchronous import AsyncClient
from seasoned.client.blocking import Client
from seasoned.client.connection import ServiceError
from seasoned.outside.wire import Recalled, RecalledItem, Receipt
from seasoned.provenance.figures import Provenance, Reach
from seasoned.service.wire import Finished, Key, NewKey, NewTask, Stats, TaskState

__all__ = [
    "AsyncClient",
    "Client",
    "Finished",
    "Key",
    "NewKey",
    "NewTask",
    "Provenance",
    "Reach",
    "Recalled",
    "RecalledItem",
    "Receipt",
    "ServiceError",
    "Stats",
    "TaskState",
]
