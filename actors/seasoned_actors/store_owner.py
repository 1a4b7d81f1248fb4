"""The one process that has the embedded store open, and the Store that reaches it."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import ray

from seasoned.core.batching import Batcher
from seasoned.core.errors import OutageError, SeasonedError
from seasoned.storage.vectors.base import Hit, Query, Store
from seasoned.storage.vectors.edge import EdgeStore
from seasoned_actors.calls import describe, reaching
from seasoned_actors.local_socket import Connection, Listener
from seasoned_actors.placement import this_node

Call = tuple[str, tuple[object, ...], dict[str, object]]

_OWNER = "The store's process"
_CALLS_AT_ONCE = 32


def collect_seldom() -> None:
    """Run the garbage collector less often: by default, every few searches would trigger it."""
    gc.set_threshold(20_000, 10, 10)


class StoreOwner:
    def __init__(self, folder: Path) -> None:
        collect_seldom()
        gc.freeze()  # Or each full collection would go through all that was imported.
        self._folder = folder
        self._store: EdgeStore | None = None
        self._listener = Listener(self.call_all)

    async def socket_name(self) -> str | None:
        return await self._listener.name()

    async def call_all(self, calls: Sequence[Call]) -> list[object]:
        """Each call's answer, or its error."""
        answers = list[object]()
        for method, arguments, keywords in calls:
            try:
                # An error in a constructor would reach callers as a dead actor, with no message.
                self._store = self._store or EdgeStore(self._folder)
                answer = await getattr(self._store, method)(*arguments, **keywords)
            except SeasonedError as error:
                answer = error
            except Exception as error:
                answer = OutageError(f"{_OWNER} failed: {describe(error)}")
            if method == "search" and isinstance(answer, list):  # Plain tuples pickle far quicker.
                answer = [list(map(tuple, hits)) for hits in answer]
            answers.append(answer)
            await asyncio.sleep(0)  # Another process's read need not wait for the whole batch.
        return answers


class OwnedStore:
    """Picklable. If the owner dies, calls raise OutageError until Ray has started it again.

    Calls go over a socket on the owner's machine, and through Ray from any other.
    """

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._together = Batcher(self._call_all, _CALLS_AT_ONCE)
        self._connection: Connection | None = None
        self._through_ray = False
        self.lost = False
        """Whether the last call failed to reach the owner."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._owner,)

    @classmethod
    def start(cls, folder: Path) -> Self:
        options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": this_node()}
        actor: Any = ray.remote(StoreOwner)
        return cls(actor.options(**options).remote(folder))

    async def stop(self, seconds: float) -> None:
        """Flush the store and end its owner. One that has died has every write in its log."""
        try:
            with suppress(SeasonedError, TimeoutError):
                await asyncio.wait_for(self._call("close"), seconds)
        finally:
            await self.close()
            ray.kill(self._owner)

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        """Every other method of `Store` is passed to the owner as it is."""
        if method.startswith("_") or not hasattr(Store, method):
            raise AttributeError(method)
        return partial(self._call, method)

    async def search(self, space: str, queries: Sequence[Query]) -> list[list[Hit]]:
        return [list(map(Hit._make, hits)) for hits in await self._call("search", space, queries)]

    async def close(self) -> None:
        """Others are still using the store: only `stop` closes it."""
        if self._connection:
            self._connection.close()

    async def _call(self, method: str, *arguments: object, **keywords: object) -> Any:
        answer = await self._together((method, arguments, keywords))
        if isinstance(answer, SeasonedError):
            raise answer
        return answer

    async def _call_all(self, calls: list[Call]) -> list[object]:
        try:
            with reaching(_OWNER):
                answers: list[object] = await self._send(calls)
        except OutageError:
            self.lost, self._through_ray = True, False
            raise
        self.lost = False
        return answers

    async def _send(self, calls: list[Call]) -> Any:
        # It is taken while in use, so that no later call can get an answer that was given up on.
        connection, self._connection = self._connection, None
        if not (self._through_ray or (connection and connection.usable)):
            if connection:
                connection.close()
            connection = await Connection.open(await self._owner.socket_name.remote())
        if connection is None:
            self._through_ray = True
            return await self._owner.call_all.remote(calls)
        try:
            connection.send(calls)
            answers = await connection.receive()
            self._connection = connection
            return answers
        except ConnectionError as error:
            raise OutageError(f"{_OWNER} stopped unexpectedly.") from error
        finally:
            if self._connection is None:
                connection.close()
