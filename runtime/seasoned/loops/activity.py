"""How a leader's loops wait for work in the service, without each polling the ledger."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from seasoned.core.concurrency import Pace, stop
from seasoned.core.errors import SeasonedError
from seasoned.storage.ledger.base import Ledger

_SELDOM_POLLS = 20
"""A waiting loop looks once in this many, since time alone makes some work due."""
_SECONDS_PER_QUEUE = 0.001


class Activity:
    """One namespace's loops. One that finds nothing to do waits until they are all notified."""

    def __init__(self, waits: bool = False) -> None:
        """Without `waits` they only poll, which suits a run's single namespace."""
        self._waits, self._changed = waits, asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def repeat(self, step: Callable[[], Awaitable[bool]], pace: Pace) -> NoReturn:
        """A step that did something notifies the other loops, which may follow from it."""
        while True:
            changed = self._changed  # Taken first, so that a change during the step is not missed.
            if busy := await step():
                self.notify()
            await pace.rest(busy)
            if self._waits and not changed.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SELDOM_POLLS * Pace.SELDOM):
                        await changed.wait()


class Heads:
    """Polls the heads of all the journals that a process leads, in one call."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._listeners: dict[str, Callable[[int | None], None]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def follow(self, queue: str, listener: Callable[[int | None], None]) -> None:
        """Until cancelled, tell the listener the head, or None while the ledger cannot be read."""
        self._listeners[queue] = listener
        polling = self._polling = self._polling or asyncio.create_task(self._poll())
        try:
            await asyncio.shield(polling)
        finally:
            del self._listeners[queue]
            if not self._listeners:
                self._polling = None
                await stop(polling)

    async def _poll(self) -> None:
        pace, last = Pace(gathering=True), dict[str, int]()
        while True:
            heads = dict[str, int]()
            with suppress(SeasonedError):  # The listeners' own calls then meet it, and report it.
                found = await self._ledger.summaries(list(self._listeners))
                heads = {queue: summary.head for queue, summary in found.items()}
            for queue, listener in self._listeners.items():
                listener(heads.get(queue))
            # A call takes longer with more queues, so it is made less often.
            least = min(len(heads) * _SECONDS_PER_QUEUE, Pace.SELDOM)
            await asyncio.sleep(max(pace.pause(busy=heads != last), least))
            last = heads
