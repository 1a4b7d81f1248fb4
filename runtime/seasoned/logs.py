"""Logs as JSON lines, which name the task that they were written for."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

TASK: ContextVar[Mapping[str, str]] = ContextVar("task")
PACKAGES = ("seasoned", "seasoned_actors", "seasoned_deploy")


class JsonLines(logging.Formatter):
    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__()
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        for secret in self._secrets:
            message = message.replace(secret, "[secret]")
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name, "message": message}
        return json.dumps(line | dict(TASK.get({})))


def log_as_json(secrets: Iterable[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines(secrets))
    for logger in map(logging.getLogger, PACKAGES):
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
