"""Async helpers: polling intervals, retrying through an outage, and running tasks together."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any, TypeVar

from seasoned.core.errors import (
    IsolatedError,
    OutageError,
    SeasonedError,
    SkippedError,
    StalledError,
)
from seasoned.core.settings import Settings

T = TypeVar("T")

OUTAGE_TRIES = 6
NOT_WAITING: ContextVar[Mapping[str, float | None]] = ContextVar("not_waiting")

log = logging.getLogger(__name__)


class Pace:
    """A polling interval that is short while there is work, and grows while there is none."""

    BRISK, SELDOM = 0.005, 0.25

    def __init__(self, gathering: bool = False) -> None:
        """`gathering` polls a busy loop less often, so that each round gets a larger batch."""
        self._pause = self._least = self.BRISK * (5 if gathering else 1)

    def pause(self, busy: bool) -> float:
        self._pause = self._least if busy else min(self._pause * 1.25, self.SELDOM)
        return self._pause

    async def rest(self, busy: bool) -> None:
        await asyncio.sleep(self.pause(busy))


@contextmanager
def not_waiting_for(**limits: float | None) -> Iterator[None]:
    """A call to one of these parts raises SkippedError if it is down, or passes its seconds."""
    token = NOT_WAITING.set(limits)
    try:
        yield
    finally:
        NOT_WAITING.reset(token)


@contextmanager
def doing_without(warning: str) -> Iterator[None]:
    """Logs a failure of work that may be left out, and goes on. A stalled run still stops."""
    try:
        yield
    except StalledError:
        raise
    except SkippedError:  # The outage has been reported already.
        pass
    except SeasonedError as error:
        _warn_once(warning, str(error))
    except Exception as error:
        log.warning("%s: %s", warning, error, exc_info=True)


@lru_cache(maxsize=128)
def _warn_once(warning: str, cause: str) -> None:
    """A version whose files are out of this node's reach fails in the same way for every task."""
    log.warning("%s: %s", warning, cause)


async def outlast(step: Callable[[], Awaitable[T]], settings: Settings) -> T:
    """Retry a step after each OutageError. Raises StalledError if the outage lasts."""
    began, tries, pause = time.monotonic(), 0, settings.retry_seconds
    while True:
        try:
            return await step()
        except OutageError as error:
            tries += 1
            lasted = time.monotonic() - began >= settings.outage_seconds
            if tries >= OUTAGE_TRIES and (lasted or isinstance(error, IsolatedError)):
                raise StalledError(str(error)) from error
            log.warning("Trying again in %g s: %s", pause, error)
        await asyncio.sleep(pause)
        pause = min(2 * pause, 4 * settings.retry_seconds)


async def in_thread(function: Callable[[], T]) -> T:
    """Call a user's blocking function at once, on a thread that cannot delay the process's exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function())
        except StopIteration as error:  # An asyncio future cannot hold this one.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
    except RuntimeError as error:
        raise OutageError("The system allows no more threads: lower the concurrency.") from error
    return await asyncio.wrap_future(outcome)


def allow_many_threads(loop: asyncio.AbstractEventLoop) -> None:
    """Keep a tool's `asyncio.to_thread` from queueing. Threads are only made when needed."""
    loop.set_default_executor(ThreadPoolExecutor(max_workers=100_000))


async def race(*loops: Coroutine[Any, Any, T]) -> T:
    """Run loops until one returns or raises, then cancel the others and wait for them."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await stop(*tasks)


async def together(*steps: Coroutine[Any, Any, T]) -> list[T]:
    """Like `asyncio.gather`, except that a failure leaves none of the others running."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await stop(*tasks)


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for their clean-up, which a further cancellation does not cut short."""
    for task in tasks:
        task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)
    try:
        await asyncio.shield(ended)
    except asyncio.CancelledError:
        await ended
        raise
