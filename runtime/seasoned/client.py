"""A client of `seasoned serve`. Importing it loads neither Ray nor torch."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from seasoned.errors import SeasonedError
from seasoned.provenance.figures import DEFAULT_DEPTH, Provenance, Reach
from seasoned.service import wire
from seasoned.service.wire import Finished, Key, NewKey, NewTask, Stats, TaskState

__all__ = [
    "Client",
    "Finished",
    "Key",
    "NewKey",
    "NewTask",
    "Provenance",
    "Reach",
    "ServiceError",
    "Stats",
    "TaskState",
]

T = TypeVar("T")
Reply = TypeVar("Reply", bound=BaseModel)

PATIENCE = 120.0

_BATCH = 100
_POLL_SECONDS = 0.25
_OUTAGES = (None, 502, 503, 504)


class ServiceError(SeasonedError):
    """The service refused a request or, if `status` is None, could not be reached."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class Client:
    """The key defaults to SEASONED_API_KEY, and the namespace to the key's or the service's own.

    Once the service has answered, a call outlasts an outage of up to `patience` seconds.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        key: str | None = None,
        namespace: str | None = None,
        timeout: float = 60.0,
        patience: float = PATIENCE,
    ) -> None:
        key = (os.environ.get(wire.KEY_VARIABLE, "") if key is None else key).strip()
        headers = {"Authorization": key and f"Bearer {key}", wire.NAMESPACE_HEADER: namespace}
        given = {name: value for name, value in headers.items() if value}
        if not all(value.isascii() and value.isprintable() for value in given.values()):
            raise ServiceError("A key and a namespace must be printable ASCII.", 400)
        try:
            base = url.rstrip("/").removesuffix("/v1") + "/v1"
            self._http = httpx.Client(base_url=base, headers=given, timeout=timeout)
        except httpx.InvalidURL as error:
            raise ServiceError(f"The service's URL is not valid: {error}.", 400) from None
        self._patience, self._answered = patience, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, tasks: Iterable[NewTask | Mapping[str, Any]]) -> list[str]:
        """Send any number of tasks, in batches, waiting while the queue is full. Returns their ids.

        A refusal leaves the batches before it queued. With ids, it is safe to send them again.
        """
        ids: list[str] = []
        for batch in _batches(map(NewTask.model_validate, tasks)):
            # With ids of our own, a batch whose reply was lost can be sent again.
            bodies = [
                task.model_dump(exclude_defaults=True) | {"id": task.id or uuid.uuid4().hex}
                for task in batch
            ]
            ids += self._send("tasks", "tasks", bodies)
        return ids

    def task(self, id: str) -> TaskState:
        return self._call(TaskState, "GET", f"tasks/{_segment(id)}")

    def wait(self, ids: Iterable[str]) -> Iterator[TaskState]:
        """Each of the tasks in turn, once it has finished."""
        for id in ids:
            while (state := self.task(id)).status in wire.UNFINISHED:
                time.sleep(_POLL_SECONDS)
            yield state

    def cancel(self, ids: Iterable[str]) -> list[str]:
        """Returns those that were unfinished."""
        return [id for batch in _batches(ids) for id in self._send("cancel", "ids", batch)]

    def retry(self, ids: Iterable[str] | None = None) -> list[str]:
        """Queue again those that ended in `error`, of these or of all. Returns their ids."""
        ids = [result.id for result in self.results(only_errors=True)] if ids is None else ids
        return [id for batch in _batches(ids) for id in self._send("retry", "ids", batch)]

    def results(self, after: int = 0, *, only_errors: bool = False) -> Iterator[Finished]:
        """The results so far, in the order in which they came, from after a result's `cursor`."""
        which = {"status": "error"} if only_errors else {}
        while True:
            page = self._call(wire.ResultPage, "GET", "results", params={"after": after, **which})
            if not page.results:
                return
            yield from page.results
            after = page.next

    def events(self, after: int = 0) -> Iterator[Finished]:
        """The same, and then each new result as it comes, for ever."""
        outage = _Outage(self._patience)
        while True:
            try:
                with self._request("GET", "events", params={"after": after}) as response:
                    outage = _Outage(self._patience)
                    for line in _lines(response):
                        if line.startswith(b"data:"):
                            result = Finished.model_validate_json(line.removeprefix(b"data:"))
                            after = result.cursor
                            yield result
            except ServiceError as error:
                outage.outlast(error, self._answered)

    def stats(self) -> Stats:
        return self._call(Stats, "GET", "stats")

    def show(self, id: str) -> Provenance:
        """A case, lesson or episode, with where it came from and what it influenced."""
        return self._call(Provenance, "GET", f"memory/{_segment(id)}")

    def forget(self, id: str, *, dry_run: bool = False) -> Reach:
        return self._call(Reach, "DELETE", f"memory/{_segment(id)}", params={"dry_run": dry_run})

    def rollback(self, id: str, *, confirm: bool = False, depth: int = DEFAULT_DEPTH) -> Reach:
        """Without `confirm`, only a preview."""
        body = {"confirm": confirm, "depth": depth}
        return self._call(Reach, "POST", f"memory/{_segment(id)}/rollback", json=body)

    def undo_rollback(self, id: str) -> Reach:
        return self._call(Reach, "DELETE", f"memory/{_segment(id)}/rollback")

    # These need the admin key.

    def approve(self, id: str) -> Reach:
        return self._call(Reach, "POST", f"memory/{_segment(id)}/approve")

    def namespaces(self) -> list[str]:
        return self._call(wire.Namespaces, "GET", "namespaces").namespaces

    def delete_namespace(self, name: str) -> None:
        self._exchange("DELETE", f"namespaces/{_segment(name)}")

    def make_key(self) -> NewKey:
        """A key that opens only this client's namespace."""
        return self._call(NewKey, "POST", "keys")

    def keys(self) -> list[Key]:
        return self._call(wire.Keys, "GET", "keys").keys

    def revoke_key(self, id: str) -> None:
        self._exchange("DELETE", f"keys/{_segment(id)}")

    def _send(self, path: str, field: str, items: Sequence[object]) -> list[str]:
        try:
            return self._call(wire.Ids, "POST", path, json={field: items}).ids
        except ServiceError as error:
            if error.status != 413 or len(items) == 1:
                raise
        half = len(items) // 2
        return self._send(path, field, items[:half]) + self._send(path, field, items[half:])

    def _call(self, shape: type[Reply], method: str, path: str, **options: Any) -> Reply:
        try:
            return shape.model_validate_json(self._exchange(method, path, **options))
        except ValidationError:
            raise ServiceError(f"{self._place} is not a Seasoned service.", 404) from None

    def _exchange(self, method: str, path: str, **options: Any) -> bytes:
        outage = _Outage(self._patience)
        while True:
            try:
                with self._request(method, path, **options) as response:
                    return response.read()
            except ServiceError as error:
                outage.outlast(error, self._answered)

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                self._answered = True
                yield response
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise ServiceError(f"Cannot reach the service at {self._place}: {cause}.") from None

    def _refusal(self, response: httpx.Response) -> ServiceError:
        try:
            message = wire.Failure.model_validate_json(response.read()).error.message
            self._answered = True
        except ValidationError:
            message = f"{self._place} answered {response.status_code} {response.reason_phrase}."
        wait = response.headers.get("Retry-After", "")
        return ServiceError(message, response.status_code, int(wait) if wait.isdecimal() else 1)

    @property
    def _place(self) -> str:
        return self._http.base_url.netloc.decode()


class _Outage:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: float | None = None

    def outlast(self, error: ServiceError, answered: bool) -> None:
        """Pause before another try, or raise the error."""
        if error.status == 429:
            self._since = None
        else:
            self._since = self._since or time.monotonic()
            lasted = time.monotonic() - self._since
            if not (answered and error.status in _OUTAGES and lasted < self._patience):
                raise error
        time.sleep(error.retry_after)


def _segment(id: str) -> str:
    return quote(id, safe="").replace(".", "%2E")  # A URL would resolve an id of "..".


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """`iter_lines` also breaks at Unicode's line separators, which JSON may hold unescaped."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
